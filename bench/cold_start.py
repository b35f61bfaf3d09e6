"""From starting status-query's process to its first reply, which includes connecting to PostgreSQL."""

import json
import os
import socket
import subprocess
import time

from bench.measure import PEER_PROGRAMS, Bench, Contender, Sample, require, timed
from bench.services import Database


def run(bench: Bench) -> None:
    with Database(bench) as database:
        python = Contender("Python's `filedge --help`", lambda: timed(PEER_PROGRAMS / "filedge", "--help"))
        python.attempt()
        ours = Contender("status-query, first reply", lambda: first_reply(bench, database), goal=0.25)
        bench.compare("Cold start", [python, ours])


def first_reply(bench: Bench, database: Database) -> Sample:
    """Plays Lambda's Runtime API for one invocation."""
    with socket.create_server(("127.0.0.1", 0)) as api:
        api.settimeout(30)
        env = {
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{api.getsockname()[1]}",
            "AWS_LAMBDA_FUNCTION_NAME": "status-query",
            "AWS_LAMBDA_FUNCTION_VERSION": "1",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "128",
            "FILEDGE_AUDIT_DB_URL": database.url,
        }
        event = (
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\nLambda-Runtime-Aws-Request-Id: 1\r\n"
            f"Lambda-Runtime-Deadline-Ms: {int(time.time() + 30) * 1000}\r\n\r\n{{}}"
        )
        began = time.perf_counter()
        function = subprocess.Popen(bench.binaries / "status-query", env=os.environ | env, stdout=subprocess.DEVNULL)
        try:
            with api.accept()[0] as asking:
                asking.recv(65536)
                asking.sendall(event.encode())
            with api.accept()[0] as replying, replying.makefile("rb") as request:
                headers = b"".join(iter(request.readline, b"\r\n")).lower()
                reply = request.read(int(headers.split(b"content-length:")[1].split()[0]))
                seconds = time.perf_counter() - began
        finally:
            function.kill()
            function.wait()
    require(json.loads(reply).get("COMMITTED"), 0)
    return Sample(seconds)
