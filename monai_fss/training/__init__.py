"""Training of the decoder, and the making of the built-in prototype.

1. `find_lesions` outlines each dermoscopy image by the spectral step, and drops doubtful masks: about 1,160 of ISIC
   2017's 1,999 remain. These masks are model-labelled.
2. `lesion_prototype` is solved from varied copies of those lesions, which put back the hard cases that were dropped.
3. `distil_head` learns the prototype's responses from the encoder's first two levels. It needs 1,000 images.
4. `GeneratedEpisodes` invents classes of objects, organs, vessels, cells and masses, with queries that lack them.
5. The decoder learns each outline, its presence and its DSC, by `DecoderLoss`.

The shipped decoder saw about 900 classes and 115,000 examples; the prototype and the distilled head are those of
release 0.3. ``network.provenance`` names the images, settings and commit. Bare skin and faint lesions pull against each
other: with three times as much bare skin among the examples, the decoder loses the faintest real lesions.

On one kind of CPU, a resumed run ends with the weights of an unbroken one.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
