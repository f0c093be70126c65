"""Peak memory of the command with few and many supports, and with a short and a long volume."""

import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.common import argument_parser, print_table, run_command


def with_supports(data: Path, scratch: Path, count: int) -> float:
    source, support = (data / "isic2017/train").resolve(), scratch / f"support_{count}"
    for part in ("images", "masks"):
        (support / part).mkdir(parents=True)
        for file in sorted((source / part).iterdir())[:count]:
            (support / part / file.name).symlink_to(file)
    return run_command("fit", support, "--output", support / "prototype.fss").peak_gb


def with_slices(data: Path, scratch: Path, count: int) -> float:
    """A CT with 13 labels is the support for another, enlarged to 512 x 512 x ``count`` voxels of 16 bits."""
    support, query = sorted((data / "abdomen_ct/images").iterdir())[:2]
    prototype, volume = scratch / "ct.fss", scratch / f"{count}.nii"
    if not prototype.exists():
        for part in ("images", "masks"):
            (scratch / part).mkdir()
            (scratch / part / support.name).symlink_to((data / "abdomen_ct" / part / support.name).resolve())
        run_command("fit", scratch, "--output", prototype)
    scan = nib.load(query)
    values, shape = np.asarray(scan.dataobj).astype(np.int16), (512, 512, count)
    indices = [np.arange(new) * old // new for new, old in zip(shape, values.shape, strict=True)]
    affine = scan.affine * [*np.divide(values.shape, shape), 1]
    nib.save(nib.Nifti1Image(values[np.ix_(*indices)], affine), volume)
    return run_command("segment", volume, "--support", prototype, "--output", scratch / f"out_{count}").peak_gb


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--supports", type=int, nargs="*", default=[20, 200])
    parser.add_argument("--slices", type=int, nargs="*", default=[100, 1000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        places = options.data, Path(folder)
        rows = [(f"`fit`, {count:,} supports", with_supports(*places, count)) for count in options.supports]
        rows += [(f"`segment`, {count:,} slices", with_slices(*places, count)) for count in options.slices]
    print_table(["command", "peak GB"], rows)


if __name__ == "__main__":
    main()
