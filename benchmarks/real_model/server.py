"""SmolLM3-3B on llama.cpp's server, on loopback. The weights are fetched and quantized once."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

NAME = "SmolLM3-3B"
SLOTS = 4  # requests at once: a batch writes more tokens a second than one request does
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "enactor-real-model"


@contextmanager
def serving() -> Iterator[str]:
    """Yields the base URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        *(_program("llama-server"), "--model", _weights(), "--alias", NAME),
        *("--host", "127.0.0.1", "--port", str(port)),
        *("--ctx-size", str(6144 * SLOTS), "--parallel", str(SLOTS)),
        *(
            "--flash-attn",
            "off",
            "--jinja",
            "--chat-template-file",
            Path(__file__).with_name("smollm3.jinja"),
        ),
    ]
    log = CACHE / "server.log"
    with log.open("w") as lines, subprocess.Popen(command, stdout=lines, stderr=lines) as process:
        try:
            while not _is_up(port):
                if process.poll() is not None:
                    raise RuntimeError(f"llama-server ended. See {log}.")
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


def _weights() -> Path:
    quantized, full, partial = (CACHE / f"{NAME}.{kind}.gguf" for kind in ("q4_k", "f16", "part"))
    if not quantized.exists():
        from huggingface_hub import snapshot_download

        from benchmarks.real_model.convert import convert

        CACHE.mkdir(parents=True, exist_ok=True)
        wanted = ["config.json", "tokenizer.json", "model*.safetensors"]
        convert(Path(snapshot_download(f"HuggingFaceTB/{NAME}", allow_patterns=wanted)), full)
        command = [_program("llama-quantize"), "--pure", full, partial, "Q4_K_S"]
        subprocess.run(command, check=True, capture_output=True)
        partial.rename(quantized)
        full.unlink()
    return quantized


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise RuntimeError(
        f"{name} is not on PATH. Install llama.cpp; conda-forge and Homebrew have it."
    )


def _is_up(port: int) -> bool:
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
        return True
    return False
