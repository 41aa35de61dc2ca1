"""A solution to each built-in task, from its text, its images and its tools alone.

This file also runs in the sandbox, so it imports nothing of Enactor. `t` has the tools, and
`t.each`, which makes many calls of one tool in one turn. Solutions stand in for a model's
reading and sight with patterns and pixels. `only` and `best` fail if an answer is ambiguous.
"""

import csv
import io
import re

from PIL import Image, ImageColor, ImageDraw, ImageFont

COLOURS = ("red", "green", "blue", "yellow", "purple", "orange", "black")


def solve(task_id, text, t, images):
    return globals()[task_id.replace("-", "_")](text, t, *images)


def only(items):
    (item,) = items
    return item


def find(pattern, text):
    return only(re.findall(pattern, text))


def best(scores):
    return only(key for key, score in scores.items() if score == max(scores.values()))


def employee(text, t):
    return t.get_employee(name=find(r"the employee (\w+)", text))


def team(text, t):
    return t.get_team(team=find(r"the (\w+) team", text))


def staff_city(text, t):
    return employee(text, t)["city"]


def staff_salary(text, t):
    return employee(text, t)["salary"]


def staff_budget(text, t):
    return team(text, t)["budget"]


def staff_expenses(text, t):
    return sum(t.get_expenses(name=find(r"the employee (\w+)", text)))


def staff_lead_city(text, t):
    return t.get_employee(name=team(text, t)["lead"])["city"]


def staff_own_budget(text, t):
    return t.get_team(team=employee(text, t)["team"])["budget"]


def staff_top_earner(text, t):
    members = t.each("get_employee", "name", team(text, t)["members"])
    return best({name: member["salary"] for name, member in members.items()})


def staff_bonus(text, t):
    found = employee(text, t)
    return found["salary"] + (100 if found["years"] < 5 else found["salary"])


def quoted(text):
    return re.findall(r'"(.+?)"', text)[-1]


def order(text, t):
    return t.get_order(order_id=find(r"A\d+", text))


def shop_price(text, t):
    return t.get_product(name=quoted(text))["price"]


def shop_customer(text, t):
    return order(text, t)["customer"]


def shop_order_value(text, t):
    found = order(text, t)
    return found["quantity"] * t.get_product(name=found["product"])["price"]


def shop_delivery(text, t):
    found = order(text, t)
    product = t.get_product(name=found["product"])
    return product["restock_days" if product["stock"] < found["quantity"] else "shipping_days"]


def shop_set_price(text, t):
    t.set_price(name=quoted(text), price=int(find(r"\d+", text)))


def shop_cancel(text, t):
    t.cancel_order(order_id=find(r"A\d+", text))


def shop_restock(text, t):
    stock = t.get_product(name=quoted(text))["stock"]
    t.add_stock(name=quoted(text), units=int(find(r"\d+", text)) - stock)


def cited(text, t):
    return "\n".join(t.each("read_document", "document_id", re.findall(r"D\d+", text)).values())


def titled(title, t):
    hit = only(hit for hit in t.search_documents(query=title) if hit["title"] == title)
    return t.read_document(document_id=hit["id"])


def project(text, t):
    return titled("Project " + find(r"project (\w+)", text), t)


def docs_meeting(text, t):
    return find(r"settled on (\w+)", cited(text, t))


def docs_volunteer(text, t):
    return find(r"(\w+), who said yes", cited(text, t))


def docs_complaint(text, t):
    return find(r"The (\w+) [^.]*please collect it", cited(text, t))


def docs_door_code(text, t):
    return int(find(r"\d+", titled(find(r"\w+ office", text), t)))


def docs_handover(text, t):
    return find(r"(\w+) has taken over", cited(project(text, t), t))


def docs_renamed(text, t):
    return int(find(r"\d+", titled("Approval of " + find(r"renamed (\w+)", project(text, t)), t)))


def docs_trail(text, t):
    firm = titled(find(r"\w+ Systems", project(text, t)), t)
    return find(r"call (\w+)", titled(find(r"bought by (\w+)", firm) + " Group", t))


def docs_allowance(text, t):
    if "seven days" in text:
        pattern = r"allowance is (\d+)"
    else:
        pattern = r"(\d+) instead" if "contractor" in text else r"longer trips to (\d+)"
    return int(find(pattern, cited(text, t)))


def docs_reviews(text, t):
    sarcasm = "doorstop|for the box|customer service|never want|same thing twice"
    return set(re.findall(rf"(\w+) writes: .*(?:{sarcasm})", cited(text, t)))


def named_file(text, t):
    return t.read_file(path=find(r"\w+/\w+\.\w+", text))


def folder(text, t):
    paths = t.list_files(folder=find(r'folder "(\w+)"', text))
    return t.each("read_file", "path", paths).values()


def files_setting(text, t):
    return int(find(r"port = (\d+)", named_file(text, t)))


def files_write(text, t):
    t.write_file(path=find(r"\w+/\w+\.txt", text), text=quoted(text))


def files_column(text, t):
    return sum(int(row["units"]) for row in csv.DictReader(named_file(text, t).splitlines()))


def files_newest(text, t):
    return find(r"(\w+) is on call", t.read_file(path=max(t.list_files(folder=quoted(text)))))


def files_errors(text, t):
    return sum(line.split()[1] == "ERROR" for log in folder(text, t) for line in log.splitlines())


def files_sales(text, t):
    rows = [row for table in folder(text, t) for row in csv.DictReader(table.splitlines())]
    return sum(int(row["units"]) for row in rows if row["product"] == quoted(text))


def accounts(t):
    return t.each("get_account", "account_id", t.list_accounts())


def payments(t):
    return t.each("list_payments", "account_id", t.list_accounts())


def totals(t):
    return {id: sum(payment["amount"] for payment in own) for id, own in payments(t).items()}


def ledger_category(text, t):
    every = [payment for own in payments(t).values() for payment in own]
    return sum(payment["amount"] for payment in every if payment["category"] == quoted(text))


def ledger_top_account(text, t):
    return best(totals(t))


def ledger_city(text, t):
    city, spent = find(r"accounts in (\w+)", text), totals(t)
    return sum(spent[id] for id, account in accounts(t).items() if account["city"] == city)


def ledger_over_limit(text, t):
    spent = totals(t)
    return {id for id, account in accounts(t).items() if spent[id] > account["limit"]}


def ledger_fees(text, t):
    each, large, flat = map(int, re.findall(r"\d+", text))
    made, fees = payments(t), 0
    for id, account in accounts(t).items():
        if account["plan"] == "basic":
            fees += sum(each for payment in made[id] if payment["amount"] > large)
        elif account["plan"] == "plus":
            fees += flat
    return fees


def ledger_freeze(text, t):
    t.each("freeze_account", "account_id", sorted(ledger_over_limit(text, t)))


def area(image, colour):
    areas = {rgb: pixels for pixels, rgb in image.convert("RGB").getcolors(1 << 16)}
    return areas.get(ImageColor.getrgb(colour), 0)


def photo(data):
    return Image.open(io.BytesIO(data))


def images_count(text, t, image):
    return round(area(image, find(r"many (\w+) circles", text)) / (3.1416 * 25.5**2))


def images_chart(text, t, image):
    areas = {colour: area(image, colour) for colour in COLOURS}
    del areas[best(areas)]
    return best(areas)


def images_label(text, t):
    image = photo(t.get_photo(parcel_id=find(r"P\d+", text)))
    digits = {}
    for digit in "0123456789":
        sample = Image.new("RGB", (40, 60), "white")
        font = ImageFont.load_default(48)
        ImageDraw.Draw(sample).text((20, 30), digit, "black", font, anchor="mm")
        digits[sample.tobytes()] = digit
    cells = (image.crop((x, 90, x + 40, 150)) for x in range(80, 240, 40))
    return int("".join(digits[cell.convert("RGB").tobytes()] for cell in cells))


def images_parcel(text, t):
    colour, photos = (
        find(r"parcel is (\w+)", text),
        t.each("get_photo", "parcel_id", t.list_parcels()),
    )
    id = only(id for id, data in photos.items() if area(photo(data), colour) > 10_000)
    return t.get_weight(parcel_id=id)


class Tools:
    """`t`, over plain functions by their names."""

    def __init__(self, functions):
        self._functions = functions

    def __getattr__(self, name):
        return self._functions[name]

    def each(self, name, parameter, values):
        return {value: self._functions[name](**{parameter: value}) for value in values}
