"""Synthetic portraits for the demo, the tests and the benchmarks.

They are sampled from statistics of the Face Research Lab London Set (Lisa DeBruine and Benedict
Jones, 2017, CC BY 4.0). `python -m faceline.synthetic.fit DIRECTORY` refits those statistics.
"""

from faceline.synthetic.portraits import portrait
from faceline.synthetic.sets import person_name, write_set

__all__ = ["person_name", "portrait", "write_set"]
