"""A small shop: lookups, branches and single writes."""

from typing_extensions import TypedDict

from enactor._errors import ToolError
from enactor.evals._builtin.scenario import (
    DONE,
    NAME,
    NUMBER,
    PEOPLE,
    PRODUCTS,
    Scenario,
    key_in,
    look_up,
)
from enactor.evals._task import Task
from enactor.tools import Tool, tool


class Product(TypedDict):
    price: int
    stock: int
    shipping_days: int
    restock_days: int


class Order(TypedDict):
    customer: str
    product: str
    quantity: int
    status: str


class Shop(Scenario):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        random = self.random
        self.products = {
            name: Product(
                price=random.randint(12, 95),
                stock=random.randint(1, 11),
                shipping_days=random.randint(2, 9),
                restock_days=random.randint(10, 40),
            )
            for name in random.sample(PRODUCTS, 8)
        }
        self.orders = {
            f"A{number}": Order(
                customer=random.choice(PEOPLE),
                product=random.choice(list(self.products)),
                quantity=random.randint(3, 9),
                status="open",
            )
            for number in random.sample(range(1000, 10_000), 10)
        }

    @tool(effect="read")
    def get_product(self, name: str) -> Product:
        """A product's price, stock, shipping days and restock days.

        Args:
            name: The product's name.
        """
        return look_up(self.products, name, "product")

    @tool(effect="read")
    def get_order(self, order_id: str) -> Order:
        """An order's customer, product, quantity and status.

        Args:
            order_id: The order's id.
        """
        return look_up(self.orders, order_id, "order")

    @tool(effect="write")
    def set_price(self, name: str, price: int) -> str:
        """Change a product's price.

        Args:
            name: The product's name.
            price: The new price.
        """
        self.products[key_in(self.products, name, "product")]["price"] = price
        return "The price is changed."

    @tool(effect="write")
    def add_stock(self, name: str, units: int) -> str:
        """Add units to a product's stock.

        Args:
            name: The product's name.
            units: How many to add.
        """
        if units < 1:
            raise ToolError(f"units must be 1 or more, not {units}.")
        self.products[key_in(self.products, name, "product")]["stock"] += units
        return "The units are added."

    @tool(effect="write")
    def cancel_order(self, order_id: str) -> str:
        """Cancel an order.

        Args:
            order_id: The order's id.
        """
        self.orders[key_in(self.orders, order_id, "order")]["status"] = "cancelled"
        return "The order is cancelled."

    def tools(self) -> list[Tool]:
        return [self.get_product, self.get_order, self.set_price, self.add_stock, self.cancel_order]

    def state(self) -> dict[str, object]:
        return {
            **{f"price of {name}": product["price"] for name, product in self.products.items()},
            **{f"stock of {name}": product["stock"] for name, product in self.products.items()},
            **{f"status of {id}": order["status"] for id, order in self.orders.items()},
        }

    def tasks(self) -> list[Task]:
        products, orders = self.products, self.orders
        priced, repriced, low = self.random.sample(list(products), 3)
        placed, valued, awaited, unwanted = self.random.sample(list(orders), 4)
        new_price, new_stock = self.random.randint(100, 199), self.random.randint(25, 60)
        both: list[Tool] = [self.get_order, self.get_product]
        return [
            self.task(
                "shop-price",
                "lookup",
                f'What is the price of the product "{priced}"? {NUMBER}',
                products[priced]["price"],
                [self.get_product],
            ),
            self.task(
                "shop-customer",
                "lookup",
                f"Who is the customer of order {placed}? {NAME}",
                orders[placed]["customer"],
                [self.get_order],
            ),
            self.task(
                "shop-order-value",
                "join",
                f"What is the value of order {valued}: its quantity times its product's price? "
                f"{NUMBER}",
                orders[valued]["quantity"] * products[orders[valued]["product"]]["price"],
                both,
            ),
            self.task(
                "shop-delivery",
                "branching",
                "An order takes its product's shipping days if the stock is at least the order's "
                "quantity. If not, it takes the product's restock days. "
                f"How many days does order {awaited} take? {NUMBER}",
                self._days_for(orders[awaited]),
                both,
            ),
            self.task(
                "shop-set-price",
                "write",
                f'Set the price of the product "{repriced}" to {new_price}. {DONE}',
                None,
                [self.set_price],
                changes={f"price of {repriced}": new_price},
            ),
            self.task(
                "shop-cancel",
                "write",
                f"Cancel order {unwanted}. {DONE}",
                None,
                [self.cancel_order],
                changes={f"status of {unwanted}": "cancelled"},
            ),
            self.task(
                "shop-restock",
                "write",
                f'The product "{low}" has some stock. Add just enough to bring it to {new_stock}. '
                f"{DONE}",
                None,
                [self.get_product, self.add_stock],
                changes={f"stock of {low}": new_stock},
            ),
        ]

    def _days_for(self, order: Order) -> int:
        product = self.products[order["product"]]
        in_stock = product["stock"] >= order["quantity"]
        return product["shipping_days"] if in_stock else product["restock_days"]
