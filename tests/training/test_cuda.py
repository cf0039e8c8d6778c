"""A real GPU. It has its own random numbers, so training is held against itself, and prediction against the CPU."""

import numpy as np
import pytest
import torch

import edl
from edl.hardware import exact_convolutions
from edl.models.layers import lenet
from edl.training import cuda_graphs
from tests.helpers import assignments, metrics_of, results_of, same_weights
from tests.table_pages import page_of
from tests.training.test_accelerators import EVERYTHING, OTHER_RECIPES, TINY, interrupt_after_one_epoch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
RECIPES = {"everything": EVERYTHING, "paper": {"model": "lenet"}, "cifar": {"model": "cifar_net"}} | OTHER_RECIPES


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_model_learns_on_the_gpu_and_answers_alike_on_the_cpu(recipe, small_data, mnist, tmp_path):
    options = TINY | {"dataset": small_data, "epochs": 4, "dropout": 0.1} | RECIPES[recipe]
    if options.get("optimizer.optimizer") == "SGD":
        options["optimizer.learning_rate"] = 0.1
    run = edl.train(options | {"device": "cuda"}, out=tmp_path)
    assert results_of(run)["test"]["accuracy"] > 0.8
    on_gpu, on_cpu = (edl.load(run, device).predict(mnist.test.images[:500]) for device in ("cuda", "cpu"))
    for name in ("uncertainty", "probabilities"):
        np.testing.assert_allclose(getattr(on_gpu, name), getattr(on_cpu, name), atol=1e-4, err_msg=name)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("model", ["slim", "lenet", "cifar_net"])
def test_a_stopped_run_resumes_to_the_same_weights(model, precision, cli, small_data, tmp_path, forget_parts):
    options = EVERYTHING | {"dataset": small_data, "device": "cuda", "model": model, "precision": precision}
    options |= {"train_batch_size": 128, "dropout": 0.2}
    whole, stopped = edl.train(options, out=tmp_path / "whole"), tmp_path / "stopped"
    interrupt_after_one_epoch(stopped)
    assert cli("train", *assignments(options), "--out", stopped).status == 130
    forget_parts()
    edl.train(resume=stopped)
    assert same_weights(stopped, whole)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("model", ["oriented", "lenet", "cifar_net"])
def test_graphs_change_no_weight(model, precision, small_data, tmp_path, monkeypatch):
    options = EVERYTHING | {"dataset": small_data, "device": "cuda", "model": model, "precision": precision}
    options |= {"train_batch_size": 96, "epochs": 2}  # each epoch ends with a smaller batch
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    graphed = edl.train(options, out=tmp_path / "graphed")
    assert len(replays) > 30
    replays.clear()
    monkeypatch.setattr(cuda_graphs, "has_graphs", lambda device: False)
    assert same_weights(graphed, edl.train(options, out=tmp_path / "plain")) and not replays


def two_passes(layers, images, kept):
    return (layers(images) * layers(images.flip(3))).sum()


def a_memory_bank(layers, images, kept):
    features = layers(images)
    kept.append(features.detach())
    return (features * sum(kept)).sum()


def a_hook(layers, images, kept):
    with layers[0].register_forward_hook(lambda layer, inputs, maps: kept.append(maps)):
        return layers(images).sum() + kept[-1].square().sum()


def two_backward_passes(layers, images, kept):
    features = layers(images)
    first, second = (torch.autograd.grad(features[:, i].sum(), layers[0].weight, retain_graph=True)[0] for i in (0, 1))
    return features.sum() * (1 + (first - second).norm())


def a_gradient_penalty(layers, images, kept):
    (gradient,) = torch.autograd.grad(layers(images).square().sum(), layers[0].weight, create_graph=True)
    return gradient.square().sum()


@pytest.mark.parametrize("step", [two_passes, a_memory_bank, a_hook, two_backward_passes, a_gradient_penalty])
def test_an_edited_step_gets_the_same_gradients_from_a_graph(step):
    torch.manual_seed(0)
    layers = lenet((1, 28, 28)).cuda()
    graphed, kept, kept_by_graphed = cuda_graphs.graphed_layers(layers, torch.device("cuda")), [], []
    for images in torch.rand(4, 8, 1, 28, 28, device="cuda"):
        with exact_convolutions(images.device):
            expected = torch.autograd.grad(step(layers, images.clone(), kept), layers[0].weight)
            with graphed.for_one_step():
                loss = step(layers, images.clone(), kept_by_graphed)
            torch.testing.assert_close(torch.autograd.grad(loss, layers[0].weight), expected, rtol=1e-4, atol=1e-4)


def test_a_reader_learns_with_worker_processes_and_reads_as_on_the_cpu(tmp_path):
    options = {"epochs": 2, "train_samples": 240, "valid_samples": 8, "reuse": 2, "device": "cuda"}
    lines = metrics_of(edl.train(options, config="numbers", out=tmp_path))
    assert lines[-1]["loss.train"] < 0.7 * lines[0]["loss.train"]
    on_gpu, on_cpu = (
        edl.load("numbers", device).read(page_of([["-4.5"]], "none", ""))[0] for device in ("cuda", "cpu")
    )
    assert on_gpu.text == on_cpu.text == "-4.5" and on_gpu.doubt == pytest.approx(on_cpu.doubt, abs=1e-4)
