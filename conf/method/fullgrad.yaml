name: fullgrad
