"""Refit the head model: `python -m faceline.synthetic.fit DIRECTORY`.

DIRECTORY contains `photos/`, frontal portraits in white shirts against a pale background, and
`truth.csv` with their eye and mouth coordinates.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    from faceline.synthetic.model import MODEL_FILE
    from faceline.training.head_model import fit_head_model

    fit_head_model(Path(sys.argv[1])).save(MODEL_FILE)
    print(f"Wrote {MODEL_FILE}")
