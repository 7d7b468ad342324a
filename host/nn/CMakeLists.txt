hotrow_layer(nn
  SOURCES layers.cpp models.cpp network.cpp weight_transfer.cpp
  USES backend)
