"""The papers' own figures, as precision, recall and F1 in per cent."""

# Yang et al. (2020), Tables 4, 5 and 6. Their SumThreshold is SEEK's.
HIDE = {
    "RFI-Net": (97.93, 95.43, 96.67),
    "U-Net": (80.87, 81.30, 81.04),
    "KNN": (76.83, 68.77, 72.57),
    "seek": (97.20, 58.64, 73.15),
}
SURVEYS = {
    "fast": {
        "RFI-Net": (97.34, 89.12, 93.05),
        "U-Net": (95.11, 88.19, 91.52),
        "KNN": (87.69, 94.05, 90.75),
        "seek": (91.20, 59.63, 72.11),
    },
    "bleien": {
        "RFI-Net": (95.61, 91.07, 93.28),
        "U-Net": (94.08, 89.14, 91.54),
        "KNN": (70.58, 97.60, 81.36),
        "seek": (87.26, 58.64, 70.14),
    },
}

# Their Table 7.
SPLITS = {
    "RFI-Net": {"train": (98.87, 97.42, 98.14), "test": (97.93, 95.43, 96.67)},
    "U-Net": {"train": (91.86, 85.23, 88.43), "test": (80.78, 81.30, 81.04)},
}

# Sun et al. (2022): precision and recall on the held-out fifth of set 2, and the per cent flagged in clean data.
SET_2 = {"LeNet": (99.1, 97.2)}
CLEAN = {"LeNet": 0.0, "AOFlagger": 0.13}
