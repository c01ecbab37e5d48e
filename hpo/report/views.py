"""The methods of `Study` that draw it. Each loads matplotlib only when it is called."""


class Views:
    pass
