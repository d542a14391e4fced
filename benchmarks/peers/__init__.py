"""The programs that Faceline is compared with, each in a virtual environment of its own."""

from benchmarks.peers.runner import PEERS, run_peer

__all__ = ["PEERS", "run_peer"]
