"""Formulas as R's users write them, on R's own data sets as it saves them, beside `lm`. It needs R."""

import json
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np

import leastwise as lw

FORMULAS = {
    "mtcars": """
        wt*factor(cyl); as.factor(cyl)/wt; wt + offset(hp/100); offset(wt) + offset(log(hp)) + qsec
        bs(hp, df=5); bs(hp, knots=c(100, 200)); bs(hp, df=4, degree=2); bs(hp, degree=1, knots=150)
        bs(hp, df=5, intercept=TRUE) - 1; ns(hp, 4); ns(hp, df=3)*am; ns(hp, 1); ns(log(hp), knots=c(4.5, 5))
        ns(hp, knots=quantile(hp, c(.3, .6)), Boundary.knots=c(70, 260)); ns(wt, knots=seq(2, 4, by=1))
        cut(hp, 3); cut(hp, c(0, 100, 200, Inf)); cut(hp, breaks=c(52, 110, 335), include.lowest=TRUE)
        cut(hp, c(0, 110, 400), right=FALSE, labels=c("low", "high")); cut(wt, quantile(wt), include.lowest=T)
        scale(wt) + scale(hp); scale(wt, scale=FALSE); scale(wt, center=FALSE); scale(wt, 3, 2)*scale(hp)
        I(wt - mean(wt)) + I((wt - mean(wt))^2); I(hp/sd(hp)); I(hp > median(hp)); I(hp/max(hp))
        ifelse(hp > 150, hp, 0); ifelse(am == 1, "manual", "automatic"); ifelse(am > 0, log(am*hp), 0)
        pmax(wt - 3, 0) + pmin(hp, 150); round(wt); round(wt, 1); round(hp/10); I(hp %% 7); I(hp %/% 50)
        I(hp > 100 & wt < 3.5); I(hp > 200 | !am); I(cyl %in% c(4, 8)); log(hp, 2); log(hp, base=10)
        poly(hp, 2, raw=TRUE); poly(hp, degree=3, raw=T); sign(wt - 3); ceiling(wt); trunc(wt - 3)
        factor(hp > 120); factor(round(wt/2)); ordered(cyl); factor(cyl, ordered=TRUE); I(wt/IQR(wt))
        factor(cyl, levels=c(8, 6, 4)); factor(am, labels=c("auto", "manual")); relevel(factor(cyl), ref="6")
        C(factor(cyl), sum); C(factor(cyl), contr.helmert)*wt; interaction(am, vs); factor(am):factor(vs) - 1
        wt + factor(cyl):factor(gear); factor(cyl)/factor(gear); wt/hp; (wt + hp)/qsec
        as.numeric(am) + wt""",
    "warpbreaks": """
        wool*tension; wool/tension; wool + tension %in% wool; wool:tension; interaction(wool, tension)
        I(tension == "H") + wool; I(tension != "L"); I(tension %in% c("L", "M")); relevel(tension, "M")
        C(tension, sum)*C(wool, sum); ifelse(tension == "L", "low", "other")*wool; C(tension, base=2)""",
    "airquality": "ns(Temp, 4) + scale(Wind); bs(Solar.R, 5); factor(Month)/Temp; cut(Temp, 4)",
    "npk": "block + N*P + K; N:P:K; N + N:P:K; block + N:P; (N + P + K)^2; N/P/K; N*P + N:K",
    "iris": "Species/Sepal.Width - 1; Species*scale(Petal.Length); Species/poly(Petal.Width, 2, raw=TRUE)",
}
TARGETS = {
    "mtcars": "mpg",
    "warpbreaks": "breaks",
    "airquality": "Ozone",
    "npk": "yield",
    "iris": "Sepal.Length",
}
IN_R = """library(splines)
for (line in readLines("formulas")) {
    parts <- strsplit(line, "\\t")[[1]]; write.csv(get(parts[1]), paste0(parts[1], ".csv"))
    fit <- lm(as.formula(parts[2]), read.csv(paste0(parts[1], ".csv"), stringsAsFactors = TRUE))
    numbers <- function(x) paste0("[", paste(format(x, digits = 17), collapse = ","), "]")
    cat("[", fit$rank, ",", numbers(na.omit(coef(fit))), ",", numbers(fitted(fit)), "]\\n")
}"""


def main():
    cases = [
        (name, f"{TARGETS[name]} ~ {terms.strip()}")
        for name, text in FORMULAS.items()
        for terms in text.strip().replace("\n", ";").split(";")
    ]
    same_fit = same_coef = 0
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "formulas").write_text("".join(f"{name}\t{formula}\n" for name, formula in cases))
        (Path(folder) / "fits.R").write_text(IN_R)
        printed = subprocess.run(["Rscript", "fits.R"], cwd=folder, stdout=subprocess.PIPE, check=True).stdout
        for (name, formula), line in zip(cases, printed.splitlines(), strict=True):
            (rank, coef, fitted), path = json.loads(line), Path(folder) / f"{name}.csv"
            with warnings.catch_warnings(action="error"):
                fit = lw.fit(formula, path, missing="drop")
            ours = fit.diagnose(path).fitted
            fits = fit.rank == rank and np.allclose(ours[~np.isnan(ours)], fitted, rtol=1e-9)
            alike = fits and np.allclose(np.sort(fit.coef), np.sort(coef), rtol=1e-8, atol=1e-12)
            same_fit, same_coef = same_fit + fits, same_coef + alike
            if not alike:
                print("Another base:" if fits else "ANOTHER FIT:", formula)
    print(f"Of {len(cases)} formulas, {same_fit} give R's fit, and {same_coef} its coefficients too.")


if __name__ == "__main__":
    main()
