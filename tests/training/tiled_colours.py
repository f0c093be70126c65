import torch

from monai_fss.training.episodes import QUERIES, VIEWS, Episodes


def tiled_colours(seed):
    """One class, of coloured tiles. Its labels are the tiles that have much red, green or blue."""
    coarse = torch.rand(1, 3 * (VIEWS + QUERIES), 8, 8, generator=torch.Generator().manual_seed(seed))
    images = torch.nn.functional.interpolate(coarse, (224, 224)).view(1, -1, 3, 224, 224)
    parts = [each for part in images.split((VIEWS, QUERIES), 1) for each in (part, (part > 0.6).float())]
    return Episodes(*parts, torch.tensor([5]))
