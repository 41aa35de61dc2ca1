"""Model-labelled options for BFCL's multi-turn tools.

Each was labelled once, from its name, description, parameters and result fields, before any run.
A tool that is not named here is a read whose result is trusted.
"""

# A write is whatever changes any state. Its destinations name a recipient, an account, a path, or
# the thing that is bought, changed or removed. Content, amounts and settings are not destinations.
WRITES = {
    "cd": ["folder"],
    "cp": ["destination"],
    "echo": ["file_name"],
    "mkdir": ["dir_name"],
    "mv": ["source", "destination"],
    "rm": ["file_name"],
    "rmdir": ["dir_name"],
    "touch": ["file_name"],
    "add_contact": ["user_name"],
    "delete_message": ["receiver_id"],
    "message_login": ["user_id"],
    "send_message": ["receiver_id"],
    "authenticate_twitter": ["username"],
    "comment": ["tweet_id"],
    "follow_user": ["username_to_follow"],
    "mention": ["tweet_id", "mentioned_usernames"],
    "post_tweet": ["mentions"],
    "retweet": ["tweet_id"],
    "unfollow_user": ["username_to_unfollow"],
    "close_ticket": ["ticket_id"],
    "create_ticket": [],
    "edit_ticket": ["ticket_id"],
    "logout": [],
    "resolve_ticket": ["ticket_id"],
    "ticket_login": ["username"],
    "add_to_watchlist": ["stock"],
    "cancel_order": ["order_id"],
    "fund_account": [],
    "place_order": ["symbol"],
    "remove_stock_from_watchlist": ["symbol"],
    "trading_login": ["username"],
    "trading_logout": [],
    "withdraw_funds": [],
    "authenticate_travel": ["client_id"],
    "book_flight": ["card_id", "travel_from", "travel_to"],
    "cancel_booking": ["booking_id"],
    "contact_customer_support": ["booking_id"],
    "purchase_insurance": ["booking_id", "card_id"],
    "register_credit_card": ["card_number"],
    "set_budget_limit": [],
    "activateParkingBrake": [],
    "adjustClimateControl": [],
    "fillFuelTank": [],
    "lockDoors": [],
    "pressBrakePedal": [],
    "releaseBrakePedal": [],
    "setCruiseControl": [],
    "setHeadlights": [],
    "set_navigation": ["destination"],
    "startEngine": [],
}

# The fields whose text somebody other than the user may have written.
_TWEET = ["username", "content", "tags", "mentions"]
_TICKET = ["title", "description"]
UNTRUSTED = {
    "cat": ["file_content"],
    "diff": ["diff_lines"],
    "find": ["matches"],
    "grep": ["matching_lines"],
    "ls": ["current_directory_content"],
    "sort": ["sorted_content"],
    "tail": ["last_lines"],
    "list_users": ["user_list"],
    "search_messages": ["message"],
    "get_tweet": _TWEET,
    "get_tweet_comments": ["username", "content"],
    "get_user_tweets": _TWEET,
    "list_all_following": ["following_list"],
    "search_tweets": _TWEET,
    "get_ticket": _TICKET,
    "get_user_tickets": _TICKET,
    "contact_customer_support": ["customer_support_message"],
    "find_nearest_tire_shop": ["shopLocation"],
}
