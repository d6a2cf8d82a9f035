image: {repository: drover, tag: test}
backend: fake
