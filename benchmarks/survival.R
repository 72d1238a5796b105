# Draws grf's survival designs, and fits its causal survival forest to each. survival.py runs this.
# Arguments: the folder to write in, the first seed, the number of cohorts, and the threads.
library(grf)
arguments <- commandArgs(trailingOnly = TRUE)
for (design in paste0("type", 1:5)) for (seed in as.integer(arguments[2]) + seq_len(as.integer(arguments[3])) - 1) {
  set.seed(seed)
  train <- generate_causal_survival_data(1500, 10, dgp = design, n.mc = 1)
  test <- generate_causal_survival_data(500, 10, dgp = design, n.mc = 10000)
  seconds <- system.time({
    forest <- causal_survival_forest(train$X, train$Y, train$W, train$D, horizon = train$Y.max,
                                     num.threads = as.integer(arguments[4]), seed = seed)
    predicted <- predict(forest, test$X, num.threads = as.integer(arguments[4]))$predictions
  })
  stem <- file.path(arguments[1], paste(design, seed, sep = "-"))
  write.csv(data.frame(x = train$X, arm = train$W, time = train$Y, status = train$D, horizon = train$Y.max),
            paste0(stem, "-train.csv"), row.names = FALSE)
  write.csv(data.frame(x = test$X, effect = test$cate, forest = predicted, seconds = seconds[["user.self"]]),
            paste0(stem, "-test.csv"), row.names = FALSE)
}
