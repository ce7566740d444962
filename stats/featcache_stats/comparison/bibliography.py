"""The papers that a text cites, numbered as they are first met."""

PAPERS = {
    "cox": "Cox DR. Regression models and life-tables. J R Stat Soc Series B. 1972;34:187–220.",
    "grambsch": "Grambsch PM, Therneau TM. Proportional hazards tests and diagnostics based on weighted residuals. "
    "Biometrika. 1994;81:515–526.",
    "harrell": "Harrell FE, Lee KL, Mark DB. Multivariable prognostic models: issues in developing models, evaluating "
    "assumptions and adequacy, and measuring and reducing errors. Stat Med. 1996;15:361–387.",
    "holm": "Holm S. A simple sequentially rejective multiple test procedure. Scand J Stat. 1979;6:65–70.",
    "vickers": "Vickers AJ, Elkin EB. Decision curve analysis: a novel method for evaluating prediction models. "
    "Med Decis Making. 2006;26:565–574.",
    "jiang": "Jiang S, Zanazzi GJ, Hassanpour S. Predicting prognosis and IDH mutation status for patients with "
    "lower-grade gliomas using whole slide images. Sci Rep. 2021;11:16849.",
    "chiu": "Chiu CC, Li JL, Wang YF, Ko BS, Lee CC. A coarse-to-fine pathology patch selection for improving gene "
    "mutation prediction in acute myeloid leukemia.",
    "ilse": "Ilse M, Tomczak J, Welling M. Attention-based deep multiple instance learning. ICML. 2018:2127–2136.",
    "shao": "Shao Z, Bian H, Chen Y, et al. TransMIL: transformer based correlated multiple instance learning for "
    "whole slide image classification. arXiv:2106.00908. 2021.",
    "resnet": "He K, Zhang X, Ren S, Sun J. Deep residual learning for image recognition. CVPR. 2016.",
    "inception": "Szegedy C, Vanhoucke V, Ioffe S, Shlens J, Wojna Z. Rethinking the Inception architecture for "
    "computer vision. CVPR. 2016:2818–2826.",
    "xception": "Chollet F. Xception: deep learning with depthwise separable convolutions. CVPR. 2017:1251–1258.",
    "uni": "Chen RJ, Ding T, Lu MY, et al. Towards a general-purpose foundation model for computational pathology. "
    "Nat Med. 2024;30:850–862.",
    "hipt": "Chen RJ, Chen C, Li Y, et al. Scaling vision transformers to gigapixel images via hierarchical "
    "self-supervised learning. CVPR. 2022:16144–16155.",
    "tripod": "Collins GS, Moons KGM, Dhiman P, et al. TRIPOD+AI statement: updated guidance for reporting clinical "
    "prediction models that use regression or machine learning methods. BMJ. 2024;385:e078378.",
    "remark": "McShane LM, Altman DG, Sauerbrei W, et al. Reporting recommendations for tumor marker prognostic "
    "studies (REMARK). J Natl Cancer Inst. 2005;97:1180–1184.",
}


class Bibliography:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def cite(self, key: str) -> str:
        """Give the mark that follows a word, such as " [2]"."""
        return f" [{self._numbers.setdefault(key, len(self._numbers) + 1)}]"

    @property
    def entries(self) -> list[str]:
        return [f"[{number}] {PAPERS[key]}" for key, number in self._numbers.items()]
