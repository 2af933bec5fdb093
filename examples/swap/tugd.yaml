stack: swap
vars: [VERSION, PORT]
settle_s: 1
