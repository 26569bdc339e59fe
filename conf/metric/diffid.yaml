diffid:
  # Or blur. Columns and a signal's channels differ in their units, so their mean is no value.
  fill: {default: mean, protocol: mean, table: reference, signal: reference}
  fractions: {default: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9], smoke: [0.3, 0.7]}
  patch: 1  # the side of the squares that are removed whole. Tokens and columns are their own
  ranking: magnitude  # or signed
