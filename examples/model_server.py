"""A stand-in for a model server: it warms up, takes half a second over each request, and has vLLM's gauges."""

import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WARMUP_S = 1.0
REQUEST_S = 0.5
slots = threading.Semaphore(4)
running: set[int] = set()
arrived: set[int] = set()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/health":
            self.answer("ok\n")
        elif self.path == "/metrics":
            waiting = len(arrived - running)
            self.answer(f"vllm:num_requests_running {len(running)}\nvllm:num_requests_waiting {waiting}\n")
        else:
            arrived.add(id(self))
            with slots:
                running.add(id(self))
                time.sleep(REQUEST_S)
                arrived.remove(id(self))
                running.remove(id(self))
            self.answer(f"served by job {os.environ['SLOTWISE_JOB_ID']}\n")

    def answer(self, text: str) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        """Probes come every second, and would drown the log."""


class Server(ThreadingHTTPServer):
    request_queue_size = 128


time.sleep(WARMUP_S)
Server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
