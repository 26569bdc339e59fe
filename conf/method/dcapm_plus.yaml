name: dcapm_plus
references: {default: [given], picture: [mean, blur, light_blur]}  # given: the run's
directions: [out, in]  # fade the input out, and fade it in
rounds: 1
steps: {default: 14, picture: 5, smoke: 2}  # points between a path's ends
reach: 0.6  # the share of the way that those points cover
steering: {default: 1.0, table: 0.0}  # how much faster strong features move; 0 moves all alike
width: 0.035  # of the smoothing, as a share of a picture's side
credit: {default: evidence, table: slope}
ratchet: {default: false, picture: true}  # credit=evidence counts only new progress of the score
detail: true  # neighbouring pixels share their credit by how far each is from the reference
