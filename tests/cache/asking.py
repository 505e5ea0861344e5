def text(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


def hit(response):
    assert response.status_code == 200, response.text
    return response.headers["x-rienda-cache"] == "hit"


def user(content):
    return {"role": "user", "content": content}


def figures(gateway):
    """Those of the model "m", without starting a process."""
    from rienda.cache import upkeep

    found = gateway.wait_for(upkeep.figures(gateway.services))
    return next((each for each in found if each.model == "m"), upkeep.Figures("m"))
