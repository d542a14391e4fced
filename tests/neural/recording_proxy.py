"""`recording_proxy.py LOG COMMAND...`: run COMMAND behind a proxy that logs each request and forwards none.

Start it in a new network namespace, where loopback is the only interface.
"""

import fcntl
import json
import os
import socket
import socketserver
import struct
import subprocess
import sys
import threading
from pathlib import Path

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
request_lines = []


class RecordingHandler(socketserver.StreamRequestHandler):
    def handle(self):
        request_lines.append(self.rfile.readline().decode("latin-1").strip())
        self.wfile.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")


def main(log_path, *command):
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RecordingHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"
        variables = {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1,localhost"}
        variables |= {name.upper(): value for name, value in variables.items()}
        exit_code = subprocess.call(command, env=os.environ | variables)
    Path(log_path).write_text(json.dumps(request_lines))
    return exit_code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
