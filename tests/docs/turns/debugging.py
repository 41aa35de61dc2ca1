from tests.support.providers import Call

TURNS = [
    Call("run_python", {"code": 'sum(get_amount(invoice) for invoice in ["A-1", "A-2"])'}),
    "They come to $962.50.",  # a guess, which the page goes on to find out
]
