"""Tests the explanation of a log that has no dump or program to go with it."""

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.render.log import log_notices
from cudagdb_helpers.reports.reading import read_text
from helpers.answers import categories
from helpers.paths import FAULTS, LOGS, REPORTS, log_for

CLEAN = (LOGS / "clean.memcheck.log").read_text()
OFF_BY_ONE = log_for("off_by_one.debug").read_text()


def details(text, *sources):
    return " ".join(api.read_report(text, api.Options(sources=sources))["faults"][0]["diagnosis"]["details"])


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("CUDA error: no CUDA-capable device is detected", "doctor"),
        ("GPUassert: invalid configuration argument main.cu 12", "1,024"),
        ("RuntimeError: CUDA error: no kernel image is available for execution on the device", "-arch"),
        ("launch: the provided PTX was compiled with an unsupported toolchain.", "-arch"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB", "Allocate less"),
        ("the launch timed out and was terminated", "endless loop"),
        ("CUDA error: uncorrectable ECC error encountered", "nvidia-smi"),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`", "cudafault run"),
        ("CUDA error: operation not permitted when stream is capturing", "cudafault run"),
    ],
)
def test_the_programs_own_cuda_error_is_explained_and_never_clean(line, advice):
    for text in (line, f"{line}\n{CLEAN}"):
        result = api.read_report(text)
        assert (result["verdict"], categories(result)) == ("inconclusive", ["api-error"])
        assert advice in result["notices"][0]["next"]


@pytest.mark.parametrize(("printed", "shown"), [("cudaErrorLaunchFailure",) * 2, ("cudaStreamSynchronize", "an error")])
def test_a_calls_name_is_not_shown_as_an_error(printed, shown):
    line = f'========= Program hit {printed} due to "unspecified launch failure" on CUDA API call to cudaFree.'
    assert f"cudaFree returned {shown} (" in api.read_report(line)["notices"][0]["message"]


@pytest.mark.parametrize("line", ["CUDA error: no error", "status CUBLAS_STATUS_SUCCESS", "cudaError_t e = f();"])
def test_success_is_not_taken_for_an_error(line):
    assert api.read_report(f"{line}\n{CLEAN}")["verdict"] == "clean"


def test_a_rank_that_never_finished_is_not_clean():
    assert api.read_report(CLEAN + CLEAN)["verdict"] == "clean"
    result = api.read_report("[rank1]: ========= COMPUTE-SANITIZER\n" + CLEAN)
    assert result["verdict"] == "inconclusive"
    assert "started 2 times" in result["notices"][0]["message"]


def test_an_api_error_names_its_caller():
    (notice,) = api.read_report(OFF_BY_ONE[OFF_BY_ONE.index("========= Program hit") :].rsplit("\n", 3)[0])["notices"]
    assert notice["message"].endswith("It was called from off_by_one.cu:21.")


def test_a_late_error_is_mentioned_once_for_several_logs():
    result = api.explain(log_for("off_by_one.debug"), log_for("late_gather.debug"), log_for("misaligned.debug"))
    assert str(result["notices"]).count("surfacing late") == 1


def test_unused_memory_is_no_fault():
    text = (REPORTS / "initcheck-host-side.log").read_text()
    result = api.read_report(text[text.index("========= Unused") :].replace("2 errors", "1 error"))
    assert (result["faults"], categories(result)) == ([], ["initcheck"])


@pytest.mark.parametrize(("address", "words"), [("0x0", "a null pointer"), ("0x7fa7207ffffc", "before the same")])
def test_records_of_one_site_that_differ_are_mentioned(address, words):
    other = OFF_BY_ONE.replace("(232,", "(5,").replace("0x7fa720800fa0", address)
    assert words in details(OFF_BY_ONE + other)
    assert "Not all" not in details(OFF_BY_ONE + OFF_BY_ONE.replace("(232,", "(233,").replace("800fa0", "800fa4"))


def test_a_misaligned_address_far_from_everything_is_not_blamed_on_padding():
    text = OFF_BY_ONE.replace("is out of bounds", "is misaligned")
    assert "garbage" in details(text.replace("0x7fa720800fa0", "0xdeadbeefdeadbeef"))
    assert api.read_report(text.replace("0x7fa720800fa0", "0x1"))["faults"][0]["diagnosis"]["cause"] == "null-pointer"


def test_of_two_sources_with_one_name_the_one_with_the_kernel_is_used_with_a_warning(tmp_path):
    real = (FAULTS / "off_by_one.cu").read_text()
    for folder, text in (("a", "int other;\n" * 30), ("b", real)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "off_by_one.cu").write_text(text)
    assert details(OFF_BY_ONE, str(tmp_path)).startswith("The report doesn't say which access")
    assert "No access is in sight" in details(OFF_BY_ONE, str(tmp_path / "a"))
    (tmp_path / "a" / "off_by_one.cu").write_text(real + "// a copy\n")
    assert "Several files" in details(OFF_BY_ONE, str(tmp_path))


def test_the_chosen_fault_comes_first():
    logs = log_for("off_by_one.debug"), log_for("late_gather.debug")
    assert [fault["line"] for fault in api.explain(*logs, options=api.Options(fault=2))["faults"]] == [10, 9]
    with pytest.raises(api.InputError, match="no fault 3"):
        api.explain(*logs, options=api.Options(fault=3))


@pytest.mark.parametrize(
    "call", [lambda: api.Options(under="env"), lambda: api.run(["true", 3]), lambda: api.read_report(b"log")]
)
def test_arguments_of_the_wrong_type_are_bad_input(call):
    with pytest.raises(api.InputError, match=r"list|string"):
        call()


@pytest.mark.parametrize(("call", "is_launch"), [("cudaLaunchKernel", True), ("cudaMemset", False)])
def test_any_error_from_a_launch_means_that_its_kernel_went_unchecked(call, is_launch):
    error = 'cudaErrorInvalidValue (error 1) due to "invalid argument"'
    report = read_text(f"========= Program hit {error} on CUDA API call to {call}.")
    assert (report.launch_failed, "did not run" in log_notices.of_report(report)[0].message) == (
        is_launch,
        is_launch,
    )
