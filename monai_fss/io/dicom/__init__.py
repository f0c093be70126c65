"""DICOM: headers, pixels, series and SEG.

Files need no suffix or preamble, and may be deflated, RLE, JPEG, JPEG-LS or JPEG 2000. A series is named after its
folder if it has one to itself, and else by its number. DICOMDIR, reports, RT objects and copies of a slice are passed
over. A series with a damaged slice is refused, as are nuclear medicine projections, gates and energy windows.

A picture or cine that is not CT gets its first window, or else its VOI table. Padding values become black. A
radiograph's spacing is a calibrated PixelSpacing, or else ImagerPixelSpacing over the magnification, and ultrasound's
is that of its tissue regions, if they agree. Their masks have the uncalibrated spacing that ITK reads, to line up.
"""
