"""A bad argument leaves a message but no last error, and reading the message clears it.

This is hardware run H6. Argument checks (100000) happen before a call reaches the layer that keeps
the last error, so peek and get both say success. Only the call's own code and the message tell.
"""

import npusim


def ask(rt):
    answers = {
        "peek": rt.peek_last_error(),
        "get": rt.get_last_error(),
        "message": rt.recent_error_message(),
    }
    for query, answer in answers.items():
        print(f"  {query}: {answer}".replace("\n", "\n  "))
    return answers


async def main(rt: npusim.Runtime):
    rt.set_device(0)
    code = npusim.Code.SUCCESS
    try:
        rt.malloc(0)
    except npusim.AclError as error:
        code = error.code
    print("allocating 0 bytes:", code)

    print("first round:")
    first = ask(rt)
    print("second round:")
    second = ask(rt)

    await rt.reset_device(0)
    return {"call": code, "first": first, "second": second}
