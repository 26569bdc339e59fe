name: libra_fullgrad
