import numpy as np
import torch
from safetensors.numpy import load_file

from nasoseg.networks.runtime import open_graph
from nasoseg.networks.window import CHANNELS, WINDOW_PX, slice_links
from sample_data.generator import scenes
from sample_data.train_guide import GRAPH_KEY, save_guide, train


def test_the_saved_guide_is_the_trained_one_for_any_number_of_slices(tmp_path, monkeypatch):
    monkeypatch.setattr(scenes, "_HEADS", 1)
    network = train(0.01, 0).eval()
    save_guide(network, tmp_path / "guide.safetensors")
    run = open_graph(load_file(tmp_path / "guide.safetensors")[GRAPH_KEY].tobytes())
    for count in (1, 7):
        slices = np.random.default_rng(count).standard_normal((count, CHANNELS, WINDOW_PX, WINDOW_PX), np.float32)
        expected = network(torch.from_numpy(slices), torch.from_numpy(slice_links([count]))).detach()
        np.testing.assert_allclose(run({"slices": slices, "links": slice_links([count])}), expected, atol=1e-3)
