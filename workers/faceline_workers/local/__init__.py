"""A whole stack on one machine: real servers and workers, installed and supervised."""
