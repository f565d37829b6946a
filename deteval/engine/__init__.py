"""The main job: from ground truth and predictions to mAP. In reading order:

catalog       the images and the classes of a data set
data          `GroundTruth` and `Predictions`, as columns with a row for each box
subsets       named conditions on objects, such as COCO's size ranges
protocol      the rules of an evaluation, and the published presets
prepare       choose the protocol, and narrow the inputs to what is scored
ordering      group rows by image, and rank them by score
matches       `Matches`, the table of true and false positives
requirements  what a job must satisfy before it is scored
matching      fill that table
curves        precision-recall curves and their areas
metrics       the means that a protocol reports
input_summary what became of every record
summary       the numbers as they are printed and saved
result        `Result`, and `score`, which runs the steps above
"""
