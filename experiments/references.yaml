# The paper, and the sources of all that the report compares it with.
paper:
  title: Dummy Consistent Path Method for Robust Attribution with Irrelevant Features
  url: https://openreview.net/forum?id=IneI0qmyD9
  note: Its page names no authors. We had its appendix alone, and section numbers refer to that.
references:
  Methods:
    - {for: IG, authors: "Sundararajan, Taly and Yan", title: "Axiomatic Attribution for Deep Networks", where: ICML, year: 2017, url: "https://arxiv.org/abs/1703.01365"}
    - {for: EG, authors: "Erion et al.", title: "Improving Performance of Deep Learning Models with Axiomatic Attribution Priors and Expected Gradients", where: Nature Machine Intelligence, year: 2021, url: "https://arxiv.org/abs/1906.10670"}
    - {for: Saliency, authors: "Simonyan, Vedaldi and Zisserman", title: "Deep Inside Convolutional Networks: Visualising Image Classification Models and Saliency Maps", year: 2014, url: "https://arxiv.org/abs/1312.6034"}
    - {for: Input x Gradient, authors: "Shrikumar et al.", title: "Not Just a Black Box: Learning Important Features Through Propagating Activation Differences", where: arXiv, year: 2016, url: "https://arxiv.org/abs/1605.01713"}
    - {for: FullGrad, authors: "Srinivas and Fleuret", title: "Full-Gradient Representation for Neural Network Visualization", where: NeurIPS, year: 2019, url: "https://arxiv.org/abs/1905.00780"}
    - {for: DGA, authors: "Jeon, Jeong and Choi", title: "Distilled Gradient Aggregation: Purify Features for Input Attribution in the Deep Neural Network", where: NeurIPS, year: 2022, url: "https://papers.nips.cc/paper_files/paper/2022/hash/a935ba2236c6ba0fb620f23354e789ff-Abstract-Conference.html"}
    - {for: AGI, authors: "Pan, Li and Zhu", title: "Explaining Deep Neural Network Models with Adversarial Gradient Integration", where: IJCAI, year: 2021, url: "https://doi.org/10.24963/ijcai.2021/396"}
    - {for: RFA, authors: "Yang et al.", title: "Re-Calibrating Feature Attributions for Model Interpretation", where: ICLR, year: 2023, url: "https://openreview.net/pdf?id=WUWJIV2Yxtp"}
    - {for: LPI, authors: "Yang et al.", title: "Local Path Integration for Attribution", where: AAAI, year: 2023, url: "https://ojs.aaai.org/index.php/AAAI/article/view/25422"}
    - {for: Grad-CAM, authors: "Selvaraju et al.", title: "Grad-CAM: Visual Explanations from Deep Networks via Gradient-based Localization", where: ICCV, year: 2017, url: "https://arxiv.org/abs/1610.02391"}
    - {for: SmoothGrad, authors: "Smilkov et al.", title: "SmoothGrad: Removing Noise by Adding Noise", where: arXiv, year: 2017, url: "https://arxiv.org/abs/1706.03825"}
    - {for: Guided IG, authors: "Kapishnikov et al.", title: "Guided Integrated Gradients: An Adaptive Path Method for Removing Noise", where: CVPR, year: 2021, url: "https://arxiv.org/abs/2106.09788"}
    - {for: Libra FullGrad+, authors: "Mehri, Soleymani Baghshah and Pilehvar", title: "LibraGrad: Balancing Gradient Flow for Universally Better Vision Transformer Attributions", where: CVPR, year: 2025, url: "https://arxiv.org/abs/2411.16760"}
    - {for: LayerCAM, authors: "Jiang et al.", title: "LayerCAM: Exploring Hierarchical Class Activation Maps for Localization", where: IEEE Transactions on Image Processing, year: 2021, url: "https://ieeexplore.ieee.org/document/9462463"}
    - {for: LeGrad, authors: "Bousselham et al.", title: "LeGrad: An Explainability Method for Vision Transformers via Feature Formation Sensitivity", where: ICCV, year: 2025, url: "https://arxiv.org/abs/2404.03214"}
    - {for: LRP, authors: "Bach et al.", title: "On Pixel-Wise Explanations for Non-Linear Classifier Decisions by Layer-Wise Relevance Propagation", where: PLoS ONE, year: 2015, url: "https://doi.org/10.1371/journal.pone.0130140"}
    - {for: zennit, authors: "Anders et al.", title: "Software for Dataset-wide XAI: From Local Explanations to Global Insights with Zennit, CoRelAy, and ViRelAy", where: arXiv, year: 2021, url: "https://arxiv.org/abs/2106.13200"}
  Metrics:
    - {for: DiffID, authors: "Yang et al.", title: "Local Path Integration for Attribution", where: AAAI, year: 2023, url: "https://ojs.aaai.org/index.php/AAAI/article/view/25422"}
    - {for: Non-Sensitivity, authors: "Nguyen and Rodríguez Martínez", title: "On Quantitative Aspects of Model Interpretability", where: arXiv, year: 2020, url: "https://arxiv.org/abs/2007.07584"}
    - {for: Insertion and Deletion, authors: "Petsiuk, Das and Saenko", title: "RISE: Randomized Input Sampling for Explanation of Black-box Models", where: BMVC, year: 2018, url: "https://arxiv.org/abs/1806.07421"}
    - {for: ROAD, authors: "Rong et al.", title: "A Consistent and Efficient Evaluation Strategy for Attribution Methods", where: ICML, year: 2022, url: "https://arxiv.org/pdf/2202.00449"}
    - {for: Grid localisation, authors: "Rao, Böhle and Schiele", title: "Towards Better Understanding Attribution Methods", where: CVPR, year: 2022, url: "https://arxiv.org/abs/2205.10435"}
    - {for: Single deletion, authors: "Hesse, Schaub-Meyer and Roth", title: "Benchmarking the Attribution Quality of Vision Models", where: NeurIPS Datasets and Benchmarks Track, year: 2024, url: "https://arxiv.org/abs/2407.11910"}
    - {for: Planted shortcut, authors: "Bastings et al.", title: "“Will You Find These Shortcuts?” A Protocol for Evaluating the Faithfulness of Input Salience Methods for Text Classification", where: EMNLP, year: 2022, url: "http://arxiv.org/abs/2111.07367"}
  Data:
    - {for: ImageNet, authors: "Russakovsky et al.", title: "ImageNet Large Scale Visual Recognition Challenge", where: IJCV, year: 2015, url: "https://doi.org/10.1007/s11263-015-0816-y"}
    - {for: Flowers, authors: "The TensorFlow Team", title: "Flowers", year: 2019, url: "https://www.tensorflow.org/datasets/catalog/tf_flowers"}
    - {for: Oxford-IIIT Pet, authors: "Parkhi et al.", title: "Cats and Dogs", where: CVPR, year: 2012, url: "http://www.robots.ox.ac.uk/~vgg/data/pets/"}
    - {for: IMDB, authors: "Maas et al.", title: "Learning Word Vectors for Sentiment Analysis", where: ACL, year: 2011, url: "http://www.aclweb.org/anthology/P11-1015"}
    - {for: Waterbirds, authors: "Sagawa et al.", title: "Distributionally Robust Neural Networks for Group Shifts: On the Importance of Regularization for Worst-Case Generalization", where: ICLR, year: 2020, url: "https://arxiv.org/abs/1911.08731"}
    - {for: COCO, authors: "Lin et al.", title: "Microsoft COCO: Common Objects in Context", where: ECCV, year: 2014, url: "http://arxiv.org/abs/1405.0312"}
  Networks:
    - {for: VGG16, authors: "Simonyan and Zisserman", title: "Very Deep Convolutional Networks for Large-Scale Image Recognition", where: ICLR, year: 2015, url: "https://arxiv.org/abs/1409.1556"}
    - {for: ResNet, authors: "He et al.", title: "Deep Residual Learning for Image Recognition", where: CVPR, year: 2016, url: "https://arxiv.org/abs/1512.03385"}
    - {for: InceptionV3, authors: "Szegedy et al.", title: "Rethinking the Inception Architecture for Computer Vision", where: CVPR, year: 2016, url: "http://arxiv.org/abs/1512.00567"}
    - {for: ConvNeXt, authors: "Liu et al.", title: "A ConvNet for the 2020s", where: CVPR, year: 2022, url: "https://arxiv.org/abs/2201.03545"}
    - {for: ViT, authors: "Dosovitskiy et al.", title: "An Image is Worth 16x16 Words: Transformers for Image Recognition at Scale", where: ICLR, year: 2021, url: "https://arxiv.org/abs/2010.11929"}
    - {for: BERT, authors: "Devlin et al.", title: "BERT: Pre-training of Deep Bidirectional Transformers for Language Understanding", where: NAACL, year: 2019, url: "https://arxiv.org/abs/1810.04805"}
    - {for: DistilBERT, authors: "Sanh et al.", title: "DistilBERT, a Distilled Version of BERT: Smaller, Faster, Cheaper and Lighter", where: NeurIPS EMC² Workshop, year: 2019, url: "https://arxiv.org/abs/1910.01108"}
    - {for: MiniLM, authors: "Wang et al.", title: "MiniLM: Deep Self-Attention Distillation for Task-Agnostic Compression of Pre-Trained Transformers", where: NeurIPS, year: 2020, url: "https://arxiv.org/abs/2002.10957"}
  Statistics:
    - {for: False discovery rate, authors: "Benjamini and Hochberg", title: "Controlling the False Discovery Rate: A Practical and Powerful Approach to Multiple Testing", where: "Journal of the Royal Statistical Society, Series B", year: 1995, url: "https://doi.org/10.1111/j.2517-6161.1995.tb02031.x"}
