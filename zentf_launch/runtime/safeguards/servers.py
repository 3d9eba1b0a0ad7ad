"""Keeps the server of a cluster that the launcher made from other networks than the cluster's.

TensorFlow's server has no authentication, and listens on every interface whatever address it is
given. Its socket is confined from another thread, as starting the server waits for its peers.
Until then a socket of ours on the same port takes every connection, and never answers one.
"""

import contextlib
import ctypes
import functools
import ipaddress
import json
import os
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ...shared.patching import Patch
from ..compat import core, v1
from ..config import Config
from ..events import brief, log
from ..process.interrupts import contained

_REUSE = "TF_GRPC_REUSE_PORT"
_SO_ATTACH_FILTER, _SO_ATTACH_REUSEPORT_CBPF, _SIOCGIFADDR = 26, 51, 0x8915
# Classic BPF: three instructions, and the place from which a packet's interface is loaded.
_LOAD, _JUMP_IF_EQUAL, _RETURN, _INTERFACE = 0x20, 0x15, 0x06, 0xFFFFF008
_SECONDS_BETWEEN_LOOKS = 0.002


def _attach(listener: socket.socket, option: int, program: list[tuple[int, ...]]) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    described = struct.pack("HP", len(program), ctypes.addressof(code))
    listener.setsockopt(socket.SOL_SOCKET, option, described)


def _interface_with(address: Any) -> str | None:
    import fcntl

    if address.is_loopback:
        return "lo"
    if address.version == 6:
        with open("/proc/net/if_inet6") as file:
            rows = (line.split() for line in file)
            return next((row[-1] for row in rows if row[0] == address.packed.hex()), None)
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # The interface has no address.
                found = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                if found[20:24] == address.packed:
                    return name
    return None


def _interfaces_towards(host: str) -> set[str | None]:
    """The interfaces through which this machine reaches `host`. No packet is sent."""
    found = set()
    for family, _, _, _, address in socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM):
        with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(address)
            own = ipaddress.ip_address(probe.getsockname()[0].partition("%")[0])
            found.add(_interface_with(own))
    return found


def _own_place(text: str) -> tuple[int, set[str]]:
    """From TF_CONFIG: this worker's port, and the interfaces on which its peers reach it."""
    given = json.loads(text)
    places = [each.rpartition(":") for each in given["cluster"]["worker"]]
    own, _, port = places[given["task"]["index"]]
    interfaces = _interfaces_towards(own.strip("[]"))
    # A machine's own name often stands for loopback there, though not for its peers.
    for host in {each[0] for each in places} - {own} if interfaces == {"lo"} else ():
        interfaces |= _interfaces_towards(host.strip("[]"))
    if not interfaces or None in interfaces:
        raise LookupError(f"no interface has the address of {own}")
    return int(port), set(filter(None, interfaces))


def _confine(listener: socket.socket, interfaces: set[str]) -> None:
    """Bound to one interface, it refuses connections on others. A filter drops them unanswered."""
    with contextlib.suppress(ValueError, PermissionError):  # Before Linux 5.7 only root may bind.
        (only,) = interfaces
        return listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, only.encode())
    indices = list(map(socket.if_nametoindex, interfaces))
    tests = [(_JUMP_IF_EQUAL, len(indices) - at, 0, x) for at, x in enumerate(indices)]
    verdicts = [(_RETURN, 0, 0, 0), (_RETURN, 0, 0, 0xFFFFFFFF)]
    _attach(listener, _SO_ATTACH_FILTER, [(_LOAD, 0, 0, _INTERFACE), *tests, *verdicts])


def _listeners(port: int, other_than: socket.socket) -> Iterator[socket.socket]:
    """Duplicates of this process's sockets. Closing one of another file would drop its locks."""
    for number in set(map(int, os.listdir("/proc/self/fd"))) - {other_than.fileno()}:
        with contextlib.suppress(OSError):  # The descriptor has been closed meanwhile.
            if not os.readlink(f"/proc/self/fd/{number}").startswith("socket:"):
                continue
            with socket.socket(type=socket.SOCK_NONBLOCK, fileno=os.dup(number)) as each:
                is_listening = each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if is_listening and each.family != socket.AF_UNIX and each.getsockname()[1] == port:
                    yield each


def _decoy(port: int) -> socket.socket | None:
    """The first of the sockets that share the port, which gets all. None if the port is taken."""
    is_dual = socket.has_dualstack_ipv6()
    options: Any = {"family": socket.AF_INET6, "dualstack_ipv6": True} if is_dual else {}
    try:
        socket.create_server(("", port), **options).close()
    except OSError:
        return None
    decoy = socket.create_server(("", port), reuse_port=True, **options)
    _attach(decoy, _SO_ATTACH_REUSEPORT_CBPF, [(_RETURN, 0, 0, 0)])
    return decoy


def _take_over(decoy: socket.socket, interfaces: set[str], has_started: threading.Event) -> None:
    port, is_confined, is_last = decoy.getsockname()[1], False, False
    with decoy, contained("--cluster", "its server listens on every interface"):
        while not (is_confined or is_last):
            is_last = has_started.wait(_SECONDS_BETWEEN_LOOKS)
            for listener in _listeners(port, decoy):
                _confine(listener, interfaces)
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 0)
                is_confined = True


def _confining(start: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(start)
    def start_confined(*args: Any, **kwargs: Any) -> Any:
        try:
            port, interfaces = _own_place(os.environ["TF_CONFIG"])
            decoy = _decoy(port)
        except (OSError, LookupError, ValueError, TypeError) as error:
            log.add(
                "failed", "--cluster", f"its server listens on every interface ({brief(error)})"
            )
            decoy = None
        if decoy is None:
            return start(*args, **kwargs)
        has_started = threading.Event()
        thread = threading.Thread(
            None, _take_over, "zentf-confine", (decoy, interfaces, has_started)
        )
        thread.start()
        os.putenv(_REUSE, "true")
        try:
            return start(*args, **kwargs)
        finally:
            os.putenv(_REUSE, os.environ[_REUSE]) if _REUSE in os.environ else os.unsetenv(_REUSE)
            has_started.set()
            thread.join()

    return start_confined


def _letting_python_run(original: Callable[[Any, bytes], None]) -> Callable[[Any, bytes], None]:
    """The same function of TensorFlow's C interface, called through ctypes."""
    library, pointer = ctypes.CDLL(sys.modules[original.__module__].__file__), ctypes.c_void_p
    new_status = ctypes.CFUNCTYPE(pointer)(("TF_NewStatus", library))
    code_of = ctypes.CFUNCTYPE(ctypes.c_int, pointer)(("TF_GetCode", library))
    message_of = ctypes.CFUNCTYPE(ctypes.c_char_p, pointer)(("TF_Message", library))
    delete_status = ctypes.CFUNCTYPE(None, pointer)(("TF_DeleteStatus", library))
    enable = ctypes.CFUNCTYPE(None, pointer, ctypes.c_char_p, ctypes.c_size_t, pointer)(
        (original.__name__, library)
    )
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    address_in = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    def enable_collective_ops(context: Any, server_def: bytes) -> None:
        status = new_status()
        try:
            enable(address_in(context, name_of(context)), server_def, len(server_def), status)
            if code := code_of(status):
                raise core.error_with_code(code)(None, None, message_of(status).decode())
        finally:
            delete_status(status)

    return enable_collective_ops


def patches(config: Config) -> list[Patch]:
    if sys.platform != "linux":
        raise OSError("only Linux can confine a listening socket")
    # TensorFlow's own binding keeps Python's lock while it waits, so no other thread could run.
    enable = Patch(core.pywrap_tfe, "TFE_EnableCollectiveOps", _letting_python_run)
    return [enable, *(Patch(owner, name, _confining) for owner, name in v1.server_starters())]
