"""Features, gallery search, calibration and clustering, as functions of arrays with no I/O."""
