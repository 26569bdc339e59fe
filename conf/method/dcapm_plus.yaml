name: dcapm_plus
references: {default: [given], picture: [mean, blur]}  # given is the run's, or explain's
directions: [out, in]  # fade the input out, and fade it in
rounds: {default: 2, smoke: 1}
steps: {default: 14, picture: 7, smoke: 2}  # points between a path's ends
reach: 0.6  # the share of the way that those points cover
steering: 1.0  # how much faster strong features move; 0 moves all alike
width: 0.045  # of the smoothing, as a share of a picture's side
credit: {default: evidence, table: slope}
