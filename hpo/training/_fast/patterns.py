"""The patterns in a model that decide which fast paths apply to it, recognised without running it."""

import inspect
from typing import Any

from torch import nn

LARGEST_PATCH = 32  # weights in a filter; with more, a general convolution is as fast as ours


def layers_of(model: nn.Module) -> list[nn.Module]:
    """A Sequential's layers, with pooling before ReLU: they commute, and then ReLU has less to do."""
    modules = _flattened(model)
    for i in range(len(modules) - 1):
        if type(modules[i]) is nn.ReLU and type(modules[i + 1]) is nn.MaxPool2d:
            modules[i], modules[i + 1] = modules[i + 1], modules[i]
    return modules


def _flattened(model: nn.Module) -> list[nn.Module]:
    if type(model) is nn.Sequential:
        return [leaf for child in model for leaf in _flattened(child)]
    does_nothing = type(model) is nn.Identity or (type(model) is nn.Dropout and model.p == 0)
    return [] if does_nothing else [model]


def is_stem(*modules: Any) -> bool:
    """Whether these three layers are a small convolution, pooling and ReLU, which can be done as one."""
    if [type(module) for module in modules] != [nn.Conv2d, nn.MaxPool2d, nn.ReLU]:
        return False
    conv, pool, _ = modules
    plain_conv = (conv.stride, conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
    small_square = conv.kernel_size[0] == conv.kernel_size[1] and conv.weight[0].numel() <= LARGEST_PATCH
    plain_pool = (pool.stride, pool.padding, pool.dilation, pool.ceil_mode) == (pool.kernel_size, 0, 1, False)
    return plain_conv and small_square and plain_pool and type(pool.kernel_size) is int


def is_builtin(model: object) -> bool:
    """Whether PyTorch wrote every layer, so that the forward pass runs no code of the user's."""
    if not isinstance(model, nn.Module):
        return False
    code = [part for layer in model.modules() for part in (type(layer), *vars(layer).values()) if callable(part)]
    return all(str(getattr(part, "__module__", "")).startswith(("torch.nn.", "torch._C.")) for part in code)


def has_hooks(model: nn.Module) -> bool:
    """Whether code is attached to the model's layers or weights, which a shortcut might skip or repeat."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    on_layers = any(getattr(module, kind) for module in model.modules() for kind in kinds)
    on_every_layer = any(getattr(nn.modules.module, f"_global{kind}") for kind in kinds)
    on_weights = any(p._backward_hooks or p._post_accumulate_grad_hooks for p in model.parameters())
    return on_layers or on_every_layer or on_weights or any(map(_is_patched, model.modules()))


def _is_patched(layer: nn.Module) -> bool:
    """Whether a method such as `forward` has been replaced, on this layer or on one of PyTorch's classes."""
    kind = type(layer)
    if any(inspect.isfunction(getattr(kind, name, None)) for name, value in vars(layer).items() if callable(value)):
        return True
    # A function's globals say where it was written, whatever `functools.wraps` has made of its name.
    home = getattr(kind.forward, "__globals__", {}).get("__name__", "")
    return kind.__module__.startswith("torch.nn.") and not home.startswith("torch.nn.")
