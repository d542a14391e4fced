"""Face detection and alignment by the extraction paper's method. No module here does I/O on photos.

| Section of the paper | Module |
|---|---|
| Introduction, Fig. 1: the standard view | `alignment` |
| Extraction of possible facial features | `segmentation` |
| Target image candidates, Fig. 2 | `candidates` |
| Selection from target image candidates | `subspace` |
| Experiments: retry with other thresholds | `config` |

`refinement` holds Faceline's additions. `extractor` and `selection` compose the three pipeline stages.
"""
