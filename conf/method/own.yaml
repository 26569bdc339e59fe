name: own
function: null  # package.module:name. Any other method.<option>= is passed to it
