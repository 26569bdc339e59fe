own:
  function: null  # package.module:name. Any other metric.own.<option>= is passed to it
  higher_is_better: null  # true or false, for a table to name a winner
