"""A network as a graph of its layers, which can be rewritten or cut in two."""

from collections.abc import Callable

from torch import fx, nn


def trace(network: nn.Module, *, leaves: Callable[[nn.Module], bool]) -> fx.GraphModule | None:
    """Trace down to torch's own layers and the `leaves`, which the graph shares with `network`.

    Return None for a network that cannot be traced, such as one whose control flow depends on its input.
    """

    class Tracer(fx.Tracer):
        def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
            return leaves(m) or super().is_leaf_module(m, module_qualified_name)

    try:
        return fx.GraphModule(network, Tracer().trace(network))
    except (fx.proxy.TraceError, RuntimeError, TypeError, ValueError, AssertionError, NameError):
        return None
