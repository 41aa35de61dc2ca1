"""The Ray actor around a node's `Host`."""


def actor_class() -> type:
    """Ray sends a local class by value, so it runs even where Enactor is missing, and says so.

    It must therefore use no name of this module.
    """

    class EnactorHost:
        def greet(self, version: str) -> bytes:
            """What is wrong with this node's installation; nothing if all is well."""
            from importlib import import_module, metadata

            try:
                import_module("enactor")
                if (found := metadata.version("enactor")) != version:
                    return f"it has Enactor {found}".encode()
                self._host = import_module("enactor.sandbox._ray.host").Host()
            except ImportError as error:
                return f"it cannot import Enactor ({error})".encode()
            return b""

        def deliver(self, batch: bytes) -> None:
            self._host.deliver(batch)

        def collect(self) -> bytes:
            return bytes(self._host.collect())

    return EnactorHost
