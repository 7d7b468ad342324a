hotrow_layer(nn
  SOURCES layers.cpp models.cpp network.cpp
  USES backend)
