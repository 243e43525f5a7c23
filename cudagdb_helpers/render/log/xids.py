"""Words what each of the driver's Xid numbers means."""

from ...model.notices import Category, Notice
from ...model.remarks import COPY_ENGINE_XIDS, Blame, Xid
from ..next_commands import CHECK_THE_GPU, FIND_IT, WATCH_FOR_A_STALL
from ..words import joined, when

MEANINGS = {
    8: "the GPU stopped making progress, and a timeout ended its work",
    11: "the GPU was sent commands that are invalid or corrupted",
    13: "a kernel raised an exception",
    31: "a kernel or a copy touched an address that is not mapped on the GPU",
    32: "the stream of commands to the GPU was corrupted",
    38: "an error in the driver's firmware",
    43: "the driver stopped a program's GPU work after a fault in it",
    44: "the graphics engine faulted during a context switch",
    45: "the driver cleaned up after an earlier error or a killed program",
    46: "the GPU stopped processing its work",
    48: "a double-bit ECC error in the GPU's memory",
    54: "the GPU's auxiliary power is not connected",
    58: "an error in the GPU's memory interface",
    59: "an error in the GPU's internal microcontroller",
    61: "the GPU's internal microcontroller hit a breakpoint",
    62: "the GPU's internal microcontroller halted",
    63: "a faulty part of the GPU's memory was marked to be replaced",
    64: "a faulty part of the GPU's memory could not be replaced",
    69: "the graphics engine was given a command that it rejects",
    74: "an NVLink error",
    79: "the GPU has fallen off the bus",
    80: "commands to the GPU failed their checksum",
    92: "a high rate of single-bit ECC errors",
    94: "an ECC error, contained to the program that met it",
    95: "an ECC error that could not be contained",
    109: "a context-switch timeout, in which the GPU could not leave a program's work in time",
    119: "the GPU's system processor did not answer the driver in time",
    120: "an error in the GPU's system processor",
    121: "an error on the link between the CPU and the GPU",
    136: "a link failed to train",
    137: "an access to another GPU's memory over NVLink was not allowed",
    140: "an ECC error that could not be recovered from",
    143: "the GPU failed to initialize",
    154: "the driver changed the recovery action that the GPU needs",
    158: "a fatal timeout in the GPU",
    167: "a fatal timeout on the PCIe link",
    171: "an error in the GPU's main memory that could not be corrected",
    172: "an error in the GPU's on-chip memory that could not be corrected",
    173: "the link between the CPU and the GPU has failed",
    **dict.fromkeys(COPY_ENGINE_XIDS, "a copy engine raised an exception"),
    **dict.fromkeys(range(144, 151), "an NVLink error"),
}
_UNKNOWN = "its meaning is unavailable, because this number is not one that cudafault knows"
_VERDICTS = {
    Blame.PROGRAM: "It names no kernel or thread.",
    Blame.LONG_KERNEL: "That is no bad access as such: an endless kernel can cause it, as can the driver or the GPU.",
    Blame.ANYONE: "The number alone doesn't say whether the program, the driver or the GPU caused it.",
    Blame.HARDWARE: "This is a hardware error, not a bug in a kernel.",
    Blame.DRIVER: "This points at the driver or the GPU, not at a kernel's code.",
}
_STEPS = {
    Blame.PROGRAM: f"{FIND_IT} (for a long job: cudafault watch -- COMMAND...)",
    Blame.LONG_KERNEL: WATCH_FOR_A_STALL,
    Blame.ANYONE: f"{CHECK_THE_GPU} To rule out the program: {FIND_IT}",
    Blame.HARDWARE: CHECK_THE_GPU,
    Blame.DRIVER: CHECK_THE_GPU,
    Blame.AFTERMATH: "Look for an earlier Xid on this GPU in the kernel's log (dmesg).",
    Blame.UNKNOWN: "Look the number up in NVIDIA's Xid catalog.",
}


def of_xid(xid: Xid) -> Notice:
    access = xid.address and (f"{xid.direction} at " if xid.direction else "") + xid.address
    process = xid.process and "in {}, pid {}".format(*xid.process)
    facts = joined("; ", xid.exception, access, process)
    text = f"{'SXid' if xid.is_switch else 'Xid'} {xid.code} on {xid.gpu}: {_meaning(xid)}" + when(facts, f" ({facts})")
    return Notice(Category.XID, joined(" ", f"{text}.", _VERDICTS.get(xid.blame)), _STEPS.get(xid.blame))


def _meaning(xid: Xid) -> str:
    if xid.cause is not None:
        return f"it follows from Xid {xid.cause}, {MEANINGS.get(xid.cause, _UNKNOWN)}"
    return "an NVSwitch error" if xid.is_switch else MEANINGS.get(xid.code, _UNKNOWN)
