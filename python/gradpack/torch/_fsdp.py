"""The gradient collectives of FSDP2: its reduce-scatter, or on a 2-D mesh the all-reduce between replicas."""

import inspect
import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gradpack._arrays import is_a, type_name
from gradpack._native import Error
from gradpack.torch._deferred import DeferredReducer
from gradpack.torch._gather import AllGather, Gathering
from gradpack.torch._group import largest
from gradpack.torch._options import Options, default_threads, for_gradients
from gradpack.torch._plan import Plan, shard_place
from gradpack.torch._reducer import GradientReducer, Reducer, Stats, after_backward, in_backward
from gradpack.torch._staging import mark_ready

FSDP = "torch.distributed.fsdp"


def is_sharded(model: nn.Module) -> bool:
    """Whether FSDP2 manages any of the model. FSDP1 is refused."""
    if any(is_a(module, FSDP, "FullyShardedDataParallel") for module in model.modules()):
        refuse_fsdp1()
    return any(is_a(module, FSDP, "FSDPModule") for module in model.modules())


def refuse_fsdp1() -> None:
    raise Error("FSDP1 (FullyShardedDataParallel) is not supported; use FSDP2, torch's fully_shard")


def check_torch(replicated: bool) -> None:
    from torch.distributed.fsdp import FSDPModule

    setter = "set_custom_all_reduce" if replicated else "set_custom_reduce_scatter"
    if not hasattr(FSDPModule, setter):
        kind = "HSDP" if replicated else "FSDP2"
        raise Error(f"{kind} needs FSDPModule.{setter}, which torch {torch.__version__} lacks; upgrade torch")
    from torch.distributed.fsdp._fully_shard._fsdp_collectives import foreach_reduce

    if "fsdp_params" not in inspect.signature(foreach_reduce).parameters:
        raise Error(f"FSDP2 has changed in torch {torch.__version__}; upgrade gradpack")


def parameters_being_reduced() -> list[Any]:
    """FSDP's flat buffer omits parameters without a gradient, and only the calling function knows which."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "foreach_reduce":
        frame = frame.f_back
    if frame is None:
        raise Error("only FSDP can call this collective")
    return frame.f_locals["fsdp_params"]


def units_of(model: nn.Module) -> dict[Any, Any]:
    """Each set of parameters that FSDP reduces together, and a module that has its setters."""
    units: dict[Any, Any] = {}
    for module in model.modules():
        if is_a(module, FSDP, "FSDPModule"):
            state = module._get_fsdp_state()  # type: ignore[operator]
            groups = (
                state._fsdp_param_groups
                if hasattr(state, "_fsdp_param_groups")
                else [state._fsdp_param_group]
            )
            units |= dict.fromkeys(filter(None, groups), module)
    return units


def groups_of(unit: Any) -> list[dist.ProcessGroup | None]:
    """Those of its replicas and of its shards, where they have more than one rank."""
    groups = (getattr(unit.mesh_info, f"{axis}_process_group", None) for axis in ("replicate", "shard"))
    return [group if group is not None and group.size() > 1 else None for group in groups]


def reduce_dtype(parameter: Any) -> torch.dtype:
    """The type in which FSDP will hand over the gradient. Before 2.16, it fell back on the compute type."""
    policy = parameter.mp_policy
    compute = None if hasattr(type(parameter), "unsharded_grad_dtype") else policy.param_dtype
    return policy.reduce_dtype or compute or parameter.sharded_param.dtype


def shard_shape(parameter: Any, rank: int) -> tuple[int, ...]:
    """Without the padding of an uneven shard, where that lies at its end."""
    rows, *rest = parameter.padded_sharded_param_size
    if parameter.fsdp_placement.dim == 0:
        rows = min(rows, max(parameter._orig_size[0] - rank * rows, 0))
    return rows, *rest


class ShardReducer(GradientReducer):
    """Each rank's shard of each parameter is a tensor of its own. FSDP calls this between its layers."""

    def __init__(self, units: dict[Any, Any], codec: str, options: Options) -> None:
        first = next(iter(units))
        replicas, shards = groups_of(first)
        self._parameters = [parameter for unit in units for parameter in unit.fsdp_params]
        self._replicated = replicas is not None
        own = shards.rank() if shards else 0
        # The shards that a buffer holds.
        self._shards = [own] if replicas or not shards else list(range(shards.size()))
        self._numbers: dict[Any, int] = {}
        self._reduced: set[Any] = set()
        self._fsdp_state = units[first]._get_fsdp_state()
        group = replicas or shards
        assert group is not None
        self._open(group, first.device, lambda: self._make_plan([]), codec, for_gradients(options))
        self._gathering: Gathering | None = None

    def stats(self) -> Stats:
        stats = super().stats()
        if self._gathering:
            stats["gather_sent_bytes"] = self._gathering.sent_bytes
            stats["gather_plain_bytes"] = self._gathering.plain_bytes
        return stats

    def _make_plan(self, unfrozen: list[Any]) -> Plan:
        known = {*self._numbers, *unfrozen}
        chosen = [p for p in self._parameters if p.sharded_param.requires_grad or p in known]
        self._numbers = {parameter: index * len(self._shards) for index, parameter in enumerate(chosen)}
        self._dtypes = {parameter: reduce_dtype(parameter) for parameter in chosen}
        return Plan(
            [(type_name(self._dtypes[p]), shard_shape(p, shard)) for p in chosen for shard in self._shards],
            [tuple(parameter.sharded_param.shape) for parameter in self._parameters],
            # A reduce-scatter's state covers every shard, so only the other axes count.
            [
                (p in self._numbers, shard_place(p.sharded_param)[not self._replicated :])
                for p in self._parameters
            ],
            None if self._replicated else self._shards * len(chosen),
        )

    def _average(self, flat: Tensor, out: Tensor, factor: float) -> None:
        """Sets `out` to `factor` times the mean of this rank's part of `flat`."""
        parameters = parameters_being_reduced()
        with self._lock:
            if not self._reduced.isdisjoint(parameters):
                self._end_open_step()
            if not all(parameter in self._numbers for parameter in parameters):
                # A parameter has been thawed. The carried error starts from zero.
                self._earlier_steps = self._steps()
                self._adopt(lambda: self._make_plan(parameters))
            places, start = [], 0
            for index in range(len(self._shards)):
                for parameter in parameters:
                    places.append((self._numbers[parameter] + index, start))
                    start += math.prod(parameter.padded_sharded_param_size)
            if start != flat.numel():
                raise Error(f"FSDP reduces {flat.numel()} values, but its parameters have {start}")
            flat = flat.to(self._dtypes[parameters[0]])
            self._follow(self._loss_scale(flat.device), mark_ready(flat.device))
            if self._replicated:
                self._exchange.average(self._native, [flat], [places], mark_ready(flat.device))
                if flat is not out:
                    out.copy_(flat)
            else:
                self._exchange.reduce_scatter(self._native, flat, places, out)
            if factor != 1:
                out *= factor
            self._reduced.update(parameters)
            if len(self._reduced) == len(self._numbers):
                self._end_open_step()
            elif in_backward():
                after_backward(self._end_backward)

    def _end_backward(self) -> None:
        """Ends a step in which some parameter had no gradient, unless this was only a nested `backward`."""
        with self._lock:
            if not self._fsdp_state._state_ctx.post_backward_final_callback_queued:
                self._end_open_step()

    def _end_open_step(self) -> None:
        if self._reduced:
            self._reduced.clear()
            self._end_step()


class Collective:
    """What FSDP calls for one unit. It is complete when it returns."""

    def __init__(self, reducer: ShardReducer, unit: Any) -> None:
        self._reducer, self._unit = reducer, unit

    def allocate(self, size: list[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(size, dtype=dtype, device=device)

    def _factor(self, op: Any, ranks: int) -> float:
        """What turns the mean into the result of `op`."""
        if op == dist.ReduceOp.AVG:
            return 1
        return ranks if op == dist.ReduceOp.SUM else ranks / self._unit.gradient_divide_factor


class ReduceScatter(Collective):
    def __call__(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        group: dist.ProcessGroup,
        op: Any,
        async_op: bool = False,
    ) -> None:
        self._reducer._average(input_tensor, output_tensor, self._factor(op, group.size()))


class AllReduce(Collective):
    def __call__(self, tensor: Tensor, group: dist.ProcessGroup, op: Any, async_op: bool = False) -> None:
        self._reducer._average(tensor, tensor, self._factor(op, group.size()))


def register(model: nn.Module, codec: str, options: Options) -> Reducer:
    units = units_of(model)
    meshes = {str([group and dist.get_process_group_ranks(group) for group in groups_of(u)]) for u in units}
    if len(meshes) > 1 or len(set(units.values())) < len(units):
        raise Error("parts of this model are sharded over different meshes; register each part by itself")
    if not units or not any(groups := groups_of(first := next(iter(units)))):
        return DeferredReducer(codec, options)
    replicas, shards = groups
    check_torch(replicated=replicas is not None)
    slot = "_all_reduce_comm" if replicas else "_reduce_scatter_comm"
    if any(isinstance(getattr(unit, slot, None), Collective) for unit in units):
        raise Error("this model is registered already")
    reducer = None
    try:
        reducer = ShardReducer(units, codec, options)
    finally:
        # Only the replicas of one shard agree. The other shards' ranks must hear of a failure too.
        has_failed = replicas and shards and largest([int(reducer is None)], shards, first.device)[0]
    if has_failed:
        raise Error("register failed on another rank, whose own error has the cause")
    gathers = bool(options.get("gather_changes"))
    if shards and all(largest([int(gathers), int(not gathers)], shards, first.device)):
        raise Error("the ranks disagree on gather_changes")
    if shards and gathers:
        reducer._gathering = Gathering(options.get("threads") or default_threads(first.device))
    for unit, module in units.items():
        if reducer._gathering:
            module.set_custom_all_gather(AllGather(reducer._gathering))
        if replicas:
            module.set_custom_all_reduce(AllReduce(reducer, unit))
        else:
            module.set_custom_reduce_scatter(ReduceScatter(reducer, unit))
    return reducer
