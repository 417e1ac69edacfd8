"""python3 mongo_client.py PORT load|summary"""

import sys
from concurrent.futures import ThreadPoolExecutor

import pymongo

harbour = pymongo.MongoClient("127.0.0.1", int(sys.argv[1]), journal=True).harbour
catches = harbour.catches


def land(boat: int) -> None:
    catches.insert_many({"boat": boat, "day": day, "kg": day * boat % 97} for day in range(5000))
    catches.update_many({"boat": boat, "kg": {"$lt": 10}}, {"$inc": {"kg": 100}})


if sys.argv[2] == "load":
    catches.create_index([("boat", 1), ("day", 1)], unique=True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(land, range(1, 9)))
    print(catches.delete_many({"day": {"$mod": [9, 0]}}).deleted_count)
else:
    by_boat = [{"$group": {"_id": "$boat", "kg": {"$sum": "$kg"}}}, {"$sort": {"_id": 1}}]
    print(list(catches.aggregate(by_boat)))
    # This one runs in the server's JavaScript engine.
    print(len(list(catches.find({"boat": 3, "$where": "this.kg * 2 > this.day"}))))
    print(harbour.command("validate", "catches", full=True)["valid"])
