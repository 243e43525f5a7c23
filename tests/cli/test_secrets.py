"""Secrets stay out of whatever is meant to be passed on."""

import json
import random
import string

import pytest

from cudagdb_helpers.model.secrets import hidden_in, hidden_in_command
from helpers.running import as_json, cudafault

FORMS = [
    ["--token", "{}"], ["--hf_token={}"], ["--api-key", "{}"], ["-password", "{}"], ["wandb.key={}"], ["HF_TOKEN={}"],
    ["--header", "Authorization: Bearer {}"], ["postgres://me:{}@db/runs"], ["https://s3/x?X-Amz-Signature={}"],
    ["--config", '{{"accessKey": "{}"}}'], ["-c", "python train.py --secret {} --steps 3"], ["-c", "t --pass='a {}'"],
    ["--authkey", "{}"], ["--wandbKey={}"], ["PGPASS={}"], ["--jwt", "{}"], ["bob:{}@host"], ["pg://bob:a/{}@host"],
    ["-c", '{{"password" : "{}"}}'],
]  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_a_named_secret_is_hidden_however_it_looks(form):
    generator = random.Random(24)
    for _ in range(50):
        secret = "".join(generator.choices(string.ascii_lowercase + string.digits + "_.~%", k=generator.randint(5, 60)))
        command = ["python", *(word.format(secret) for word in form), "--epochs", "3"]
        hidden = hidden_in_command(command)
        assert (secret in str(hidden), len(hidden), hidden[-2:]) == (False, len(command), command[-2:]), hidden
        assert hidden_in_command(hidden) == hidden
        assert secret not in hidden_in(f"CalledProcessError: Command '{command}' failed")


@pytest.mark.parametrize(
    ("prefix", "letters", "size"),
    [("hf_", string.ascii_letters, 34), ("", "0123456789abcdef", 40), ("", string.ascii_letters + string.digits, 32)],
)
def test_a_token_is_recognised_by_its_format(prefix, letters, size):
    generator = random.Random(size)
    tokens = [prefix + "".join(generator.choices(letters, k=size)) for _ in range(300)]
    assert [token for token in tokens if token in hidden_in_command(["login", token])[1]] == []


@pytest.mark.parametrize(
    "words",
    [
        ["--api-keys", "one", "tiger"],
        ["--password=horse tiger"],
        ['--password=a"tiger'],
        ["-u", "bob:tiger"],
        ["WANDB.API_KEY", "tiger"],
    ],
)
def test_all_of_an_arguments_secret_is_hidden(words):
    hidden = hidden_in_command(["serve", *words, "train.py"])
    assert ("tiger" in str(hidden), hidden[-1]) == (False, "train.py")


def test_a_variables_secret_is_known_anywhere(monkeypatch):
    monkeypatch.setenv("SERVICE_PASSWORD", "plainwords")
    assert hidden_in("login plainwords") == "login ***"


def test_ordinary_arguments_stay():
    command = (
        "/usr/bin/python3 -m torch.distributed.run --nproc-per-node 8 train_gpt2.py --max_tokens 4096 --lr=3e-4 "
        "--tokenizer meta-llama/Llama-3.1-8B-Instruct --arch RobertaForSequenceClassification --bug rope hf_trainer.py "
        "--data s3://bucket/shard-00001.parquet --seed 12345678901234567890123 tests/test_ops.py::test_rmsnorm[48-768]"
    ).split()
    assert hidden_in_command(command) == command


def test_no_result_or_kept_journal_holds_a_secret(job, tmp_path):
    program = [*job("launch('crash', 0, 0, 0)"), "--token", "letmein123"]
    result = as_json("run", "--quick", "--out", "run", *program, **job.options)
    cudafault("watch", "--guard", "--out", "watch", *program, **job.options)
    for found in (result, as_json("explain", tmp_path / "watch")):
        assert found["faults"][0]["process"]["command"][-2:] == ["--token", "***"]
    assert [path for path in tmp_path.rglob("*") if path.is_file() and b"letmein" in path.read_bytes()] == []
    result["faults"][0]["process"]["command"][-1] = "letmein123"  # as an earlier release saved it
    (tmp_path / "saved.json").write_text(json.dumps(result))
    assert "letmein" not in str(as_json("explain", tmp_path / "saved.json"))


def test_a_secret_that_the_program_prints_last_is_not_quoted(job):
    program = [*job("import sys; exit('refused: ' + sys.argv[2])"), "--token", "letmein123"]
    assert "It ends with: refused: ***" in str(as_json("run", "--quick", *program, **job.options))
