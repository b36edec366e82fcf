"""Predation rates from the Hudson's Bay pelt counts, as they are and with one count mistyped."""

import pandas as pd

from mmdapps import datasets, sde

pelts = datasets.load("hare_lynx").set_index("Year")
mistyped = pelts.copy()
mistyped.loc[1910, "Hare"] *= 10

model, states = "lotka_volterra_environmental", {"prey": "Hare", "predator": "Lynx"}
clean, dirty = (sde.fit(model, table, states=states) for table in (pelts, mistyped))
print(dirty.summary())

# The deterministic fit in the Stan case study of these data.
reference = pd.Series({"birth": 0.55, "predation": 0.028, "death": 0.80, "conversion": 0.024})
rates = pd.DataFrame({"reference": reference, "clean": clean.params, "mistyped": dirty.params})
print(rates.loc[reference.index].round(3))
