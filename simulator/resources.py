"""Hands out each tile's memory, locks, channels and descriptors, and refuses what it lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from npu_ops.hardware.chips import L1_BYTES, MEM_TILE_BYTES, VECTOR_BYTES
from npu_ops.hardware.dma import CORE_TILE, MAX_LOCK_VALUE, MEM_TILE
from npu_ops.hardware.errors import HardwareRuleError
from npu_ops.hardware.sizes import WORD_BYTES, round_up
from npu_ops.simulator.design import End, Place
from npu_ops.simulator.netlist import Buffer, Lock

# mlir-aie 1.4 aligns a core's buffers to this on both chips, though npu2's vectors need 64.
_L1_ALIGNMENT = 32


class Resources:
    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        self.locks: list[Lock] = []
        self._buffers_at: defaultdict[Place, list[tuple[str, int]]] = defaultdict(list)
        self._lock_users: defaultdict[Place, Counter[str]] = defaultdict(Counter)
        self._descriptor_users: defaultdict[tuple[Place, int], Counter[str]] = defaultdict(Counter)

    def buffer(self, place: Place, owner: str, buffer: Buffer) -> int:
        self._buffers_at[place].append((owner, len(self.buffers)))
        self.buffers.append(buffer)
        return len(self.buffers) - 1

    def lock(self, place: Place, owner: str, lock: Lock) -> int:
        if lock.value < 0:
            raise HardwareRuleError(f"{lock.name} starts at {lock.value}, which is negative")
        if max(lock.value, lock.most) > MAX_LOCK_VALUE:
            raise HardwareRuleError(
                f"{lock.name} needs a lock to count to {max(lock.value, lock.most)}, "
                f"and a lock holds {MAX_LOCK_VALUE}"
            )
        self._lock_users[place][owner] += 1
        self.locks.append(lock)
        return len(self.locks) - 1

    def descriptors(self, end: End, channel: int, count: int) -> None:
        place = end.tile.place
        pool = channel % 2 if place.limits is MEM_TILE else 0
        self._descriptor_users[place, pool][f"FIFO {end.fifo}"] += count

    def settle(self, stack_bytes: Mapping[Place, int]) -> None:
        """Check each tile's totals, and give every buffer its address."""
        for place in {*self._buffers_at, *stack_bytes}:
            self._lay_out(place, stack_bytes.get(place, 0))
        for place, users in self._lock_users.items():
            _check(place, "locks", users.total(), place.limits.locks, users)
        for (place, pool), users in self._descriptor_users.items():
            if place.limits is MEM_TILE:
                what = f"descriptors for its {('even', 'odd')[pool]} channels"
                _check(place, what, users.total(), MEM_TILE.descriptors // 2, users)
            else:
                _check(place, "descriptors", users.total(), place.limits.descriptors, users)

    def _lay_out(self, place: Place, stack_bytes: int) -> None:
        """Largest first after the stack, as mlir-aie's sequential allocator goes."""
        is_core = place.limits is CORE_TILE
        users = Counter({"the stack": stack_bytes} if is_core else {})
        address = stack_bytes
        owned = sorted(self._buffers_at[place], key=lambda one: -self.buffers[one[1]].size_bytes)
        for owner, index in owned:
            buffer = self.buffers[index]
            address = round_up(address, _L1_ALIGNMENT if is_core else WORD_BYTES)
            if is_core:
                self.buffers[index] = buffer._replace(line_offset=address % VECTOR_BYTES)
            address += buffer.size_bytes
            users[owner] += buffer.size_bytes
        what, capacity = ("L1", L1_BYTES) if is_core else ("memory", MEM_TILE_BYTES)
        _check(place, f"bytes of {what}", address, capacity, users)


def assign_channels(ends: Iterable[End]) -> dict[End, int]:
    """Pinned channels first, then the lowest that is free."""
    sharing: defaultdict[tuple[Place, bool], list[End]] = defaultdict(list)
    for end in ends:
        sharing[end.tile.place, end.produces].append(end)
    assigned = {}
    for (place, produces), rivals in sharing.items():
        what = "output channel" if produces else "input channel"
        users = Counter(f"FIFO {end.fifo}" for end in rivals)
        _check(place, f"{what}s", len(rivals), place.limits.channels, users)
        free = list(range(place.limits.channels))
        for end in sorted(rivals, key=lambda end: end.channel is None):
            assigned[end] = free[0] if end.channel is None else end.channel
            if assigned[end] not in free:
                raise HardwareRuleError(f"{end} asks for {what} {end.channel}, which is not free")
            free.remove(assigned[end])
    return assigned


def _check(place: Place, what: str, needed: int, available: int, users: Counter[str]) -> None:
    if needed > available:
        shares = ", ".join(f"{amount} for {user}" for user, amount in users.most_common())
        raise HardwareRuleError(f"{place} needs {needed} {what} and has {available}: {shares}")
