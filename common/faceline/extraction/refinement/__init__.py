"""Additions to the extraction paper: dark blobs, a skin filter, a cascade, HOG and landmark regressors."""
