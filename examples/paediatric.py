"""Does a children's result stand, however much of the adults' trial it borrows?

The estimates are invented. One command gives the same table, and a page with the plots:

    jaxpost fit --model estimate --historical estimate=0.11,se=0.05,n=1600 \\
        --current estimate=0.44,se=0.2 --r 0.1 --rule normalized --rule robust-mixture \\
        --hypothesis 'effect > 0' --csv paediatric.csv --report paediatric.html
"""

from matplotlib import pyplot as plt

import jaxpost as jp

adults, children = {"estimate": 0.11, "se": 0.05, "n": 1600}, {"estimate": 0.44, "se": 0.2}
fit = jp.borrow(jp.models.Estimate(), adults, children, jp.rules.Radius(0.1))
report = fit.report("effect > 0", compare=[jp.rules.Normalized(), jp.rules.RobustMixture()])
print(report)
report.save("paediatric.csv")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.9), layout="constrained")
jp.plots.sensitivity(fit, hypothesis="effect > 0", ax=left)
jp.plots.probability(fit, "effect > 0", ax=right)
figure.savefig("sensitivity.png", dpi=130)
