from tests.dra import DraWorld


def test_a_t4_is_published_and_not_advertised():
    template = DraWorld().plan().groups[0].node_template

    assert "nvidia.com/gpu" not in template.allocatable
    assert template.devices.devices[0].attributes["gpu.nvidia.com/productName"] == "Tesla T4"
