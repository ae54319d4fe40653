"""The backward pass, against PyTorch's autograd and against finite differences."""

import subprocess

import checkpoints
import family_cases
import files
import numpy as np
import pytest
import torch
from test_hadamard import FORMS, rotate
from tools import ASSAY, SAMPLE, assay, long, result

CONTEXT = 110  # more than a band of attention, a window, and three segments of a delta net
QUICK_CASES = ("gpt2", "gemma4", "qwen35moe", "deepseek-v3")


def tokens_of(model, chunks=2):
    return result("tokenize", model, "--text", SAMPLE)["tokens"][: chunks * CONTEXT]


def backward(student, teacher, tokens, folder):
    """The mean KLD, and its gradient for each tensor that has one."""
    folder.mkdir()
    command = [ASSAY.parent / "tests" / "write-gradients", student, teacher, folder, CONTEXT]
    done = subprocess.run(map(str, command + tokens), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return float(done.stdout), {p.name: np.fromfile(p, np.float32) for p in folder.iterdir()}


def assert_close(found, expected):
    """Each value is within 1e-4 of its tensor's largest."""
    errors = {
        name: np.abs(found[name] - values.ravel()).max() / (np.abs(values).max() or 1)
        for name, values in expected.items()
    }
    print("worst error:", max(errors.values()))
    assert not {name: error for name, error in errors.items() if not error < 1e-4}


def with_final_norm_times(factor, model, path):
    def change(_, tensors):
        for name in tensors:
            if name.startswith(("output_norm.", "token_embd_norm.", "output_hc_norm.")):
                tensors[name] = tensors[name] * factor

    return files.rewrite(model, path, change)


def in_gguf_form(case, state, folder):
    checkpoints.save(folder / "checkpoint", case, state=state)
    assay("convert", folder / "checkpoint", "-t", "F32", "-o", folder / "f32.gguf")
    return {name: t.astype(float).ravel() for name, t in files.decoded(folder / "f32.gguf").items()}


class InFloat64(torch.overrides.TorchFunctionMode):
    """Transformers casts to fp32 in norms, routers and delta nets, even if the model is in fp64."""

    def __torch_function__(self, function, _, arguments=(), options=None):
        def widened(value):
            return torch.float64 if value is torch.float32 else value

        if function is torch.Tensor.float:
            function = torch.Tensor.double
        named = {name: widened(value) for name, value in (options or {}).items()}
        return function(*map(widened, arguments), **named)


def autograd(case, checkpoint, tokens, folder):
    """PyTorch's mean KLD from a uniform teacher, and its gradients by GGUF's names.

    Conversion moves each weight w, and makes it a w + b. So converting the gradients, zeros and
    ones gives the gradients in GGUF's order, b, and a."""
    model = checkpoints.load(checkpoint, experts_implementation="eager").double()
    model.get_input_embeddings().padding_idx = None  # or that token would get no gradient
    with InFloat64():
        log_p = model(torch.tensor(tokens).view(-1, CONTEXT)).logits.log_softmax(-1)
    kld = -log_p.mean() - np.log(log_p.shape[-1])
    kld.backward()
    gain = 2**16  # keeps b from taking the gradients' digits
    weights = model.state_dict(keep_vars=True)
    hashes = {name: weight for name, weight in weights.items() if not weight.is_floating_point()}
    zeros = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    ones = {name: zero + 1 for name, zero in zeros.items()}
    gradients = zeros | {
        name: weight.grad * gain
        for name, weight in weights.items()
        if weight.grad is not None and not name.endswith("A_log")
    }
    moved, b, a_and_b = (
        in_gguf_form(case, state | hashes, folder / str(n))
        for n, state in enumerate((gradients, zeros, ones))
    )
    varying = [name for name in moved if (a_and_b[name] != b[name]).all()]
    return kld.item(), {n: (moved[n] - b[n]) / (a_and_b[n] - b[n]) ** 2 / gain for n in varying}


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, marks=[long] * (c not in QUICK_CASES)) for c in family_cases.IN_TRANSFORMERS],
)
def test_gradients_equal_pytorchs(checkpoint, converted, tmp_path, case):
    tokens = tokens_of(converted(case))
    uniform = with_final_norm_times(0, converted(case), tmp_path / "teacher.gguf")
    kld, found = backward(converted(case), uniform, tokens, tmp_path / "ours")
    expected_kld, expected = autograd(case, checkpoint(case), tokens, tmp_path)
    assert kld == pytest.approx(expected_kld, rel=1e-5)

    not_tuned = ("_conv1d", "shortconv.conv", "attn_sinks", "layer_output_scale")
    wanted = {n for n in expected if n.endswith(".weight") and expected[n].any()}
    assert {n for n in wanted if not any(part in n for part in not_tuned)} <= set(found)
    assert_close(found, {name: expected[name] for name in found if name in expected})


@pytest.mark.parametrize("case", family_cases.marked(family_cases.NOT_IN_TRANSFORMERS))
def test_gradients_equal_finite_differences(converted, tmp_path, case):
    """Steps along the whole gradient, too short to change the choice of experts."""
    model = converted(case)
    tokens = tokens_of(model, chunks=1)
    teacher = with_final_norm_times(0.5, model, tmp_path / "teacher.gguf")
    kld, gradients = backward(model, teacher, tokens, tmp_path / "ours")
    squares = sum(float(np.square(g.astype(float)).sum()) for g in gradients.values())
    change = 1e-4 * kld

    def kld_after(sign):
        def move(_, tensors):
            for name, g in gradients.items():
                tensors[name] = tensors[name] + (sign * change / squares) * g.reshape(
                    tensors[name].shape
                )

        moved = files.rewrite(model, tmp_path / f"{sign}.gguf", move)
        return backward(moved, teacher, tokens, tmp_path / str(sign))[0]

    assert kld > 0 and kld_after(1) - kld_after(-1) == pytest.approx(2 * change, rel=0.01)


# In the tiny qwen3next, moving the weights by one rounding moves a gradient by more than 1e-4, so
# two forms of it cannot be compared.
@pytest.mark.parametrize(
    "form", [pytest.param(f, marks=[long] * (f != "hybrid")) for f in FORMS if f != "next"]
)
def test_a_rotated_file_has_the_rotated_gradients(converted, tmp_path, form):
    case, *how = FORMS[form]
    model, tokens = converted(case), tokens_of(converted(case), chunks=1)
    teacher = with_final_norm_times(0.5, model, tmp_path / "teacher.gguf")
    _, plain = backward(model, teacher, tokens, tmp_path / "plain")

    def put_gradients(_, tensors):
        tensors |= {name: g.reshape(tensors[name].shape) for name, g in plain.items()}

    unrotated = (model, files.rewrite(model, tmp_path / "gradients.gguf", put_gradients))
    student, expected = (
        rotate(path, tmp_path / f"{n}.gguf", *how, grouped=form == "hybrid")
        for n, path in enumerate(unrotated)
    )
    _, found = backward(student, teacher, tokens, tmp_path / "rotated")
    assert_close(found, {n: g for n, g in files.decoded(expected).items() if n in plain})
