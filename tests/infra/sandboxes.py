"""The packaged `bootstrap` programs, run behind cargo-lambda's Runtime API with the settings that Terraform gave them."""

import json
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from deployment import COMPACTOR, FUNCTIONS, LOADER, PACKAGES, Deployment
from processes import PATIENCE_SECONDS, running, serving


def unzip(function: str, folder: Path) -> Path:
    with zipfile.ZipFile(PACKAGES / f"{function}.zip") as package:
        bootstrap = Path(package.extract("bootstrap", folder / function))
        bootstrap.chmod(package.getinfo("bootstrap").external_attr >> 16)
    return bootstrap


@dataclass
class Sandboxes:
    deployment: Deployment
    url: str
    folder: Path

    def invoke(self, function: str, payload: Any) -> Any:
        """The reply. An error fails the check."""
        request = Request(f"{self.url}/2015-03-31/functions/{function}/invocations", json.dumps(payload).encode())
        try:
            with urlopen(request, timeout=PATIENCE_SECONDS) as response:
                reply = json.load(response)
        except (HTTPError, TimeoutError) as error:
            raise AssertionError(f"{function} failed:\n{self.log(function)}") from error
        assert "errorType" not in reply and not reply.get("config_errors"), reply
        return reply

    def log(self, function: str) -> str:
        return (self.folder / f"{function}.log").read_text()

    def deliver(self) -> list[Any]:
        """Does the work of the event source mappings until their queues are empty, and gives the replies."""
        mappings = [(worker, mapping) for worker in (COMPACTOR, LOADER) for mapping in self.deployment.mappings(worker)]
        replies: list[Any] = []
        for _ in range(100):
            batches = [(worker, records) for worker, mapping in mappings if (records := self.deployment.take(mapping))]
            if not batches:
                return replies
            for worker, records in batches:
                replies.append(self.invoke(worker, {"Records": records}))
                assert replies[-1]["batchItemFailures"] == [], self.log(worker)
        raise AssertionError("the functions keep sending messages")


@contextmanager
def sandboxes(
    deployment: Deployment, folder: Path, access: Callable[[str], Mapping[str, str]] = lambda _: {}
) -> Iterator[Sandboxes]:
    """`access` gives the variables that replace moto's endpoint and keys for a function."""
    watch = "cargo-lambda lambda watch --only-lambda-apis --ignore-changes --invoke-address 127.0.0.1 --invoke-port"
    with ExitStack() as stack:
        url = stack.enter_context(serving(lambda port: [*watch.split(), port], folder / "cargo-lambda.log"))
        for function in FUNCTIONS:
            env = {
                **{name: value for name, value in os.environ.items() if name.startswith("AWS_")},
                "AWS_ENDPOINT_URL": deployment.endpoint,
                "AWS_LAMBDA_RUNTIME_API": f"{url}/.rt/{function}",
                "AWS_LAMBDA_FUNCTION_NAME": deployment.names[function],
                "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
                "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(deployment.configuration(function)["MemorySize"]),
                **deployment.environment(function),
                **access(function),
            }
            stack.enter_context(running([unzip(function, folder)], folder / f"{function}.log", env))
        yield Sandboxes(deployment, url, folder)
