"""Everything in Faceline that runs as a program."""

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")
"""Faceline scales by processes; the libraries' thread pools only add overhead. They read these on import."""
GC_THRESHOLD = 50_000
"""A batch makes thousands of short-lived objects; Python's default threshold doubles an export's time."""
